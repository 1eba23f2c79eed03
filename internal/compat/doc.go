// Package compat tests Check, and the lock under each way of connecting, on real
// servers. scripts/test-servers.sh runs it on every supported one.
package compat
