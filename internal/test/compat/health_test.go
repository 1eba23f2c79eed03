package compat

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/testenv"
)

// staysDown checks that the only node of a Redlock is reported down for cause, and
// never up, while Ping and TryLock keep failing for so long that many pings are sent.
func staysDown(t *testing.T, client redis.UniversalClient, cause string) (*redlock.Redlock, *rig.EventLog) {
	t.Helper()
	log, ctx := new(rig.EventLog), rig.Context(t)
	r := open(t, []redis.UniversalClient{client}, redlock.WithObserver(log.Add))
	for start := time.Now(); time.Since(start) < 500*time.Millisecond; time.Sleep(10 * time.Millisecond) {
		for _, err := range []error{r.Ping(ctx), r.NewMutex("job").TryLock(ctx)} {
			rig.Only(t, err, redlock.ErrNoQuorum)
			require.ErrorContains(t, err, cause)
		}
	}
	log.AwaitDown(t, 1)
	require.Len(t, log.Of(redlock.EventNodeDown, redlock.EventNodeUp), 1)
	return r, log
}

func TestABusyServerStaysDownUnderAnACLWithoutPing(t *testing.T) {
	t.Parallel()
	admins, ctx := start(t, 1, "--lua-time-limit", "1"), rig.Context(t)
	setUser(t, admins, documentedACL(t, "locks-min")+" -ping")
	user := connect(admins, redis.Options{Username: "locks-min", Password: password})[0]
	spinner := connect(admins, redis.Options{ReadTimeout: -1, MaxRetries: -1})[0]
	defer func() { _ = spinner.Close() }()
	go spinner.Eval(ctx, "while true do end", nil)
	rig.Eventually(t, "the server is busy", func() bool { return redis.HasErrorPrefix(admins[0].Ping(ctx).Err(), "BUSY") })

	r, log := staysDown(t, user, "BUSY")
	do(t, admins[0], "script", "kill")
	rig.Eventually(t, "the node is back", func() bool { return r.Ping(ctx) == nil && len(log.Of(redlock.EventNodeUp)) == 1 })
}

func TestANodeThatDeniesTheSetUpOfAConnectionStaysDown(t *testing.T) {
	t.Parallel()
	admins := start(t, 1)
	setUser(t, admins, documentedACL(t, "locks-full"))
	for cause, options := range map[string]redis.Options{"'select'": {DB: 1}, "'client": {ClientName: "app"}} {
		options.Username, options.Password = "locks-full", password
		staysDown(t, connect(admins, options)[0], cause)
	}
}

func TestPingAsksTheMasterOfAReadOnlyCluster(t *testing.T) {
	t.Parallel()
	servers, ctx := testenv.Servers(t, 2, append([]string{"--repl-diskless-sync-delay", "0"}, clustered...)...), rig.Context(t)
	admins := testenv.Clients(t, testenv.Addrs(servers))
	master, replica := formCluster(t, admins[:1])[0], admins[1]
	host, port := hostPort(replica)
	do(t, master, "cluster", "meet", host, port)
	id := master.Do(ctx, "cluster", "myid").Val()
	rig.Eventually(t, "the replica follows", func() bool { return replica.Do(ctx, "cluster", "replicate", id).Err() == nil })
	rig.Eventually(t, "the replica serves reads", func() bool {
		master.Incr(ctx, "offset")              // a replica that has had no write is not listed
		slots := master.ClusterSlots(ctx).Val() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS.
		return len(slots[0].Nodes) == 2 && strings.Contains(replica.ClusterInfo(ctx).Val(), "cluster_state:ok")
	})
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: testenv.Addrs(servers[:1]), ReadOnly: true})
	r := open(t, []*redis.ClusterClient{client})
	require.NoError(t, r.Ping(ctx))

	servers[0].Kill()
	rig.Only(t, r.Ping(ctx), redlock.ErrNoQuorum)
}

func TestAClusterIsDownWhileAShardInUseIs(t *testing.T) {
	t.Parallel()
	servers, ctx := testenv.Servers(t, 2, clustered...), rig.Context(t)
	shards := formCluster(t, testenv.Clients(t, testenv.Addrs(servers)))
	names := map[*redis.Client]string{}
	for i := 0; len(names) < 2; i++ {
		_, owner, _ := shards.locate(t, strconv.Itoa(i))
		names[owner] = strconv.Itoa(i)
	}
	var log rig.EventLog
	r := open(t, []*redis.ClusterClient{shards.client(0)}, redlock.WithObserver(log.Add))
	works := func(shard int) error { return r.NewMutex(names[shards[shard]]).TryDo(ctx, rig.Work(0)) }
	require.NoError(t, works(0))

	for outage := 1; outage <= 2; outage++ {
		servers[1].Kill()
		rig.Only(t, works(1), redlock.ErrNoQuorum)
		log.AwaitDown(t, outage)
		for start := time.Now(); time.Since(start) < 300*time.Millisecond; time.Sleep(10 * time.Millisecond) {
			require.NoError(t, works(0))
		}
		require.Len(t, log.Of(redlock.EventNodeUp), outage-1)

		require.NoError(t, servers[1].Restart())
		rig.Eventually(t, "calls to the other shard find that it is back", func() bool {
			return works(0) == nil && len(log.Of(redlock.EventNodeUp)) == outage
		})
	}
}
