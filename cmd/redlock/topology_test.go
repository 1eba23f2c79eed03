//go:build unix

package main

import (
	"net"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/testenv"
)

// useEveryVerb takes two locks through all verbs. On a cluster of two shards, each has one of them.
func (f fleet) useEveryVerb(servers ...*redis.Client) {
	const flags = " -ttl 1h -node-timeout 10s "
	names := []string{"a", "b"}
	assert.Contains(f.t, f.start("check"+flags).exits(0).stdout(), "1 of 1 nodes usable")
	for _, name := range names {
		f.hold(flags + "-owner alpha " + name)
	}
	assert.Regexp(f.t, `"a" +mutex +"alpha".*\n"b" +mutex +"alpha"`, f.start("list"+flags).exits(0).stdout())
	for _, name := range names {
		assert.Contains(f.t, f.start("inspect"+flags+name).exits(0).stdout(), `held by "alpha"`)
		assert.Contains(f.t, f.start("revoke"+flags+name).exits(0).stdout(), "it comes free in")
		f.start("run -wait 0"+flags+name+" -- true").fails(75, "taken")
		assert.Equal(f.t, `freed "`+name+`", which "alpha" held`+"\n", f.start("revoke -now"+flags+name).exits(0).stdout())
		f.start("run -wait 0" + flags + name + " -- true").exits(0)
	}

	// Every server finds another's record, as after a failover.
	for _, c := range servers {
		for _, key := range c.Keys(f.t.Context(), "*:redlock:server*").Val() {
			require.NoError(f.t, c.Set(f.t.Context(), key, "another 0 3600 0", rig.Forever).Err())
		}
	}
	for _, name := range names {
		f.start("run -wait 0"+flags+name+" -- true").fails(69, "redlock trust")
	}
	f.start("trust" + flags).exits(0)
	for _, name := range names {
		f.start("run -wait 0" + flags + name + " -- true").exits(0)
	}
}

func startServer(t *testing.T, args ...string) (admin *redis.Client, host, port string) {
	addrs := testenv.Addrs(testenv.Servers(t, 1, args...))
	host, port, err := net.SplitHostPort(addrs[0])
	require.NoError(t, err)
	return testenv.Clients(t, addrs)[0], host, port
}

func TestEveryVerbThroughASentinel(t *testing.T) {
	t.Parallel()
	master, host, port := startServer(t)
	sentinel, _, _ := startServer(t, "--sentinel")
	require.NoError(t, sentinel.Do(t.Context(), "sentinel", "monitor", "main", host, port, 1).Err())
	f := fleet{t: t, nodes: "redis://" + sentinel.Options().Addr + "?master_name=main"}
	f.useEveryVerb(master)

	f.nodes += "&password=secret"
	assert.NotContains(t, f.start("list -ttl -nodes="+f.nodes).fails(64, "-ttl").stderr(), "secret")
}

func TestEveryVerbOnACluster(t *testing.T) {
	t.Parallel()
	clustered := []string{"--cluster-enabled", "yes", "--cluster-node-timeout", "600000"}
	first, host, port := startServer(t, clustered...)
	second, _, _ := startServer(t, clustered...)
	require.NoError(t, first.ClusterAddSlotsRange(t.Context(), 0, 8191).Err())
	require.NoError(t, second.ClusterAddSlotsRange(t.Context(), 8192, 16383).Err())
	require.NoError(t, second.ClusterMeet(t.Context(), host, port).Err())
	for _, shard := range []*redis.Client{first, second} {
		rig.Eventually(t, "the cluster forms", func() bool {
			return strings.Contains(shard.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
		})
	}
	fleet{t: t, nodes: "redis+cluster://" + first.Options().Addr}.useEveryVerb(first, second)

	f := fleet{t: t, nodes: first.Options().Addr} // the other shard has "a"
	for _, line := range []string{"check", "list", "inspect a", "revoke a", "run -wait 1h a -- true"} {
		verb, rest, _ := strings.Cut(line, " ")
		assert.Contains(t, f.start(verb+" -ttl 1h -node-timeout 10s "+rest).exits(69).stderr(), "redis+cluster://", line)
	}
}

func TestListShowsALockWhoseMajorityNeedsADeadNode(t *testing.T) {
	f := newFleet(t)
	for _, c := range testenv.Clients(t, testenv.Addrs(f.servers[:2])) {
		require.NoError(t, c.Set(t.Context(), "job", "0123456789abcdef0123456789abcdef:alpha", rig.Forever).Err())
	}
	f.servers[0].Kill()
	assert.Regexp(t, `"job" +unconfirmed +"alpha"`, f.start("list -ttl 1h").exits(0).stdout())
}
