// Package cache compiles and runs the cache recipe of docs/recipes.md. It is a module of its own,
// since it needs singleflight, and exports nothing.
package cache
