package nodelist

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// parse returns clients that never connect, since they get no command.
func parse(t *testing.T, list string) []redis.UniversalClient {
	t.Helper()
	clients, err := Parse(list)
	require.NoError(t, err, list)
	for _, c := range clients {
		t.Cleanup(func() { _ = c.Close() })
	}
	return clients
}

func TestListsAsPeopleTypeThem(t *testing.T) {
	for list, want := range map[string][]string{
		"a:1,b:2":                                           {"a:1", "b:2"},
		" a:1 ,\r\n\tb:2\u00a0c:3,\n":                       {"a:1", "b:2", "c:3"},
		"[::1]:1 redis://[::2] 10.0.0.1:0080":               {"[::1]:1", "[::2]:6379", "10.0.0.1:80"},
		"REDIS://a, Rediss://my_b-1.c.:2/3":                 {"a:6379", "my_b-1.c.:2"},
		"redis://[fe80::1%25eth0]:1":                        {"[fe80::1%eth0]:1"},
		"redis://a?client_name=12345678901":                 {"a:6379"},
		"redis://:p;w'@a redis://default@b":                 {"a:6379", "b:6379"},
		"redis://u:@a redis://u@b?auth_empty_password=true": {"a:6379", "b:6379"},
	} {
		var addrs []string
		for _, c := range parse(t, list) {
			addrs = append(addrs, c.(*redis.Client).Options().Addr)
		}
		assert.Equal(t, want, addrs)
	}
}

func TestAURLKeepsItsParts(t *testing.T) {
	n := parse(t, "REDISS://User:P%2C%40%2F$@[::1]/2?pool_size=3")[0].(*redis.Client).Options()
	assert.Equal(t, []any{"User", "P,@/$", "::1", 2, 3}, []any{n.Username, n.Password, n.TLSConfig.ServerName, n.DB, n.PoolSize})
}

func TestAClusterOrASentinelIsOneNode(t *testing.T) {
	nodes := parse(t, "REDISS+cluster://u:p@a/0?addr=b:2, redis://s:1/3?master_name=m&password=12345678901, redis://s:1?master_name=M")
	require.Len(t, nodes, 3)
	cluster, failover := nodes[0].(*redis.ClusterClient).Options(), nodes[1].(*redis.Client).Options()
	assert.Equal(t, []string{"a:6379", "b:2"}, cluster.Addrs)
	assert.Equal(t, []string{"u", "p", "a"}, []string{cluster.Username, cluster.Password, cluster.TLSConfig.ServerName})
	assert.Equal(t, []any{"FailoverClient", "12345678901", 3}, []any{failover.Addr, failover.Password, failover.DB})
}

func TestABadEntryIsNamedWithoutItsText(t *testing.T) {
	for list, cause := range map[string]string{
		" ,\n":                                              "no nodes",
		"secret":                                            "node 1 of 1 is neither",
		"secret@a:1":                                        "node 1 of 1 is neither",
		"a:1,password=secret":                               "node 2 of 2 is neither",
		"a:1/2":                                             "node 1 of 1 is neither",
		`"a:1,b:2"`:                                         "node 1 of 2 has a quotation mark",
		`'redis://:secret@a,redis://b'`:                     "node 1 of 2 has a quotation mark",
		`["redis://:secret@a", "redis://b"]`:                "node 1 of 2 has a quotation mark",
		"a:1;b:2":                                           "node 1 of 1 has a semicolon",
		"redis://a?db=1;redis://b?db=1":                     "semicolon",
		"redis://a/1;redis://:secret@b/1":                   "semicolon",
		"redis://:secret;@a?db=1;protocol=2":                "semicolon",
		"redis://a?db=%zz":                                  "query parameter",
		"redis://a?client_name=x#&db=1":                     "malformed",
		"a:1 redis://secret@b":                              "node 2 of 2 has a user name but no password",
		"redis+cluster://secret@a":                          "no password",
		"redis+cluster://:secret@a/1":                       "database number",
		"redis+cluster://a?db=1":                            "query parameter",
		"redis+cluster://a?addr=secret":                     "query parameter",
		"redis+cluster://a?addr=:secret@b:1":                "malformed",
		"redis+cluster://a?master_name=m":                   "query parameter",
		"redis+cluster://a?pool_size=9000000000":            "query parameter",
		"redis+sentinel://:secret@a":                        "scheme",
		"redis://a?master_name=":                            "query parameter",
		"redis://a?master_name=m&password=secret%":          "query parameter",
		"redis://a?master_name=m&password=secret#1":         "malformed",
		"redis://a?master_name=m&replica_only=true":         "query parameter",
		"redis://a?master_name=m&route_randomly=true":       "query parameter",
		"redis://a?master_name=m&route_by_latency=true":     "query parameter",
		"redis://a?master_name=m redis://A/1?master_name=m": "node 2 of 2 has the same address as node 1",
		"redis+cluster://a:1 a:1":                           "node 2 of 2 has the same address as node 1",
		"::1:6379":                                          "node 1 of 1",
		"\ufeffa:1":                                         "node 1 of 1",
		"nodes=a:1":                                         "node 1 of 1",
		"redis://:secret%zz@a":                              "node 1 of 1 is a malformed URL",
		"redis://:secret,secret@a":                          "node 1 of 2 is a malformed URL",
		"redis://user:1#secret@a":                           "node 1 of 1 is a malformed URL",
		"http://:secret@a":                                  "scheme",
		"redis://:secret@":                                  "no host",
		"a:0":                                               "port",
		"redis://:secret@a:65536":                           "port",
		"redis://a/secret":                                  "database number",
		"redis://a/-1":                                      "database number",
		"redis://a?protocol=secret":                         "query parameter",
		"redis://a?pool_size=-1":                            "query parameter",
		"redis://a?pool_size=9000000000":                    "query parameter",
		"a:6379 b:1 redis://:secret@A/1":                    "node 3 of 3 has the same address as node 1",
	} {
		clients, err := Parse(list)
		for _, c := range clients {
			_ = c.Close()
		}
		require.ErrorContains(t, err, cause, list)
		assert.NotContains(t, err.Error(), "secret")
	}
}
