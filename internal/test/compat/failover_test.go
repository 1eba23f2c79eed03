package compat

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/testenv"
)

// These replicas start together with their masters, so they would vote at once but for the takeover.

// requireGuardedUntilTrust checks the state after a failover that has lost holder's key. The first
// rival is new, and the second has used the old master.
func requireGuardedUntilTrust(t *testing.T, holder *redlock.Mutex, rivals ...*redlock.Redlock) {
	t.Helper()
	ctx := rig.Context(t)
	for _, r := range rivals {
		rig.Eventually(t, "the rival reaches the new master", func() bool {
			err := r.NewMutex(holder.Name()).TryLock(ctx)
			require.ErrorIs(t, err, redlock.ErrNoQuorum)
			return errors.Is(err, redlock.ErrGuarded) && assert.ErrorContains(t, err, "failover")
		})
	}
	rig.Eventually(t, "the hold is renewed", func() bool {
		err := holder.Extend(ctx)
		require.NotErrorIs(t, err, redlock.ErrLost)
		return err == nil
	})
	require.NoError(t, rivals[0].Trust(ctx))
	require.ErrorIs(t, rivals[0].NewMutex(holder.Name()).TryLock(ctx), redlock.ErrTaken)
	require.NoError(t, holder.Unlock(ctx))
	rig.Eventually(t, "the other rival locks", func() bool { return rivals[1].NewMutex(holder.Name()).TryLock(ctx) == nil })
}

func warmed(t *testing.T, r *redlock.Redlock, names ...string) *redlock.Redlock {
	t.Helper()
	for _, name := range names {
		require.NoError(t, r.NewMutex(name).TryDo(rig.Context(t), rig.Work(0)))
	}
	return r
}

func awaitReplica(t *testing.T, master, replica *redis.Client) {
	t.Helper()
	do(t, master, "set", "{"+prefix+"job}synced", t.Name())
	rig.Eventually(t, "the replica has caught up", func() bool {
		return slices.Contains(replica.Keys(t.Context(), "*synced").Val(), "{"+prefix+"job}synced")
	})
}

func TestAFailoverBehindOneAddressWithTheSmallestACL(t *testing.T) {
	t.Parallel()
	testenv.Require(t)
	user := strings.Fields(strings.ReplaceAll(documentedACL(t, "locks-min"), "PASSWORD", password))[2:]
	pair, err := testenv.StartPair(append([]string{"--user"}, user...)...)
	require.NoError(t, err)
	t.Cleanup(pair.Close)
	link, err := pair.StartLink()
	require.NoError(t, err)
	another := func() *redlock.Redlock {
		return open(t, []*redis.Client{redis.NewClient(&redis.Options{Addr: link.Addr, Username: user[0], Password: password})})
	}

	running, holder := warmed(t, another(), "job"), warmed(t, another(), "job").NewMutex("job")
	require.NoError(t, errors.Join(pair.Sync(t.Context(), 0), pair.Detach(), holder.Lock(t.Context()), pair.FailOver()))
	requireGuardedUntilTrust(t, holder, another(), running)
}

func TestAFailoverThroughSentinel(t *testing.T) {
	t.Parallel()
	servers := start(t, 2, "--repl-diskless-sync-delay", "0")
	master, replica, sentinel := servers[0], servers[1], start(t, 1, "--sentinel")[0]
	monitor := func(c *redis.Client) {
		host, port := hostPort(c)
		do(t, sentinel, "sentinel", "monitor", "locks", host, port, 1)
	}
	another := func() *redlock.Redlock {
		options := &redis.FailoverOptions{MasterName: "locks", SentinelAddrs: []string{sentinel.Options().Addr}}
		return open(t, []*redis.Client{redis.NewFailoverClient(options)})
	}
	monitor(master)
	running, holder := warmed(t, another(), "job"), warmed(t, another(), "job").NewMutex("job")
	host, port := hostPort(master)
	do(t, replica, "replicaof", host, port)
	awaitReplica(t, master, replica)

	// A Sentinel would choose the moment itself, and not promote a replica that lags.
	do(t, replica, "replicaof", "no", "one")
	require.NoError(t, holder.Lock(t.Context()))
	_ = master.ShutdownNoSave(t.Context()).Err() // the connection ends with the server
	do(t, sentinel, "sentinel", "remove", "locks")
	monitor(replica)
	requireGuardedUntilTrust(t, holder, another(), running)
}

func TestAFailoverOfOneShardLeavesTheOthersAlone(t *testing.T) {
	t.Parallel()
	f := rig.RealAlone(t, 3, append([]string{"--repl-diskless-sync-delay", "0"}, clustered...)...)
	shards, replica := formCluster(t, f.Admin[:2]), f.Admin[2]
	_, master, other := shards.locate(t, "job")
	elsewhere := 0
	for _, owner, _ := shards.locate(t, "0"); owner == master; _, owner, _ = shards.locate(t, strconv.Itoa(elsewhere)) {
		elsewhere++
	}
	names := []string{"job", strconv.Itoa(elsewhere)}
	another := func() *redlock.Redlock {
		return open(t, []*redis.ClusterClient{shards.client(slices.Index(shards, other))})
	}
	running, holder := warmed(t, another(), names...), warmed(t, another(), "job").NewMutex("job")

	for _, c := range shards {
		host, port := hostPort(c)
		do(t, replica, "cluster", "meet", host, port)
	}
	rig.Eventually(t, "the replica knows the slots that it is to take over", func() bool {
		return strings.Contains(replica.ClusterInfo(f.Ctx).Val(), "cluster_state:ok")
	})
	id := master.Do(f.Ctx, "cluster", "myid").Val()
	rig.Eventually(t, "the replica follows", func() bool { return replica.Do(f.Ctx, "cluster", "replicate", id).Err() == nil })
	rig.Eventually(t, "the other shard knows of it", func() bool { return strings.Contains(other.ClusterNodes(f.Ctx).Val(), "slave") })
	require.NoError(t, holder.Lock(f.Ctx))
	do(t, master, "del", prefix+"job") // as if the replica had missed it
	awaitReplica(t, master, replica)
	f.Kill(slices.Index(shards, master))
	do(t, replica, "cluster", "failover", "takeover")
	rig.Eventually(t, "the other shard knows that the dead master has no slots", func() bool {
		return strings.Contains(other.ClusterNodes(f.Ctx).Val(), " disconnected\n")
	})

	fresh := warmed(t, another(), names[1])
	warmed(t, running, names[1])
	requireGuardedUntilTrust(t, holder, fresh, running)
	assert.Equal(t, []string{"job"}, listed(t, fresh), "the dead master is still a member")
}

func TestFormatOfTheRecordOfAServer(t *testing.T) {
	const record = "locks::redlock:server"
	s := newStore(t)
	id := s.InfoMap(t.Context(), "server").Item("Server", "run_id")
	warmed(t, s.another(), "job")
	// The life is the TTL of an hour, its drift in whole seconds, a second, and two minutes.
	assert.Equal(t, id+" 0 3758 0", s.value(record))
	s.expires(record, 3758*time.Second)

	do(t, s.Client, "set", record, "another 0 7200 1")
	require.ErrorIs(t, s.another().NewMutex("job").TryLock(t.Context()), redlock.ErrGuarded)
	assert.Regexp(t, "^"+id+" [1-9][0-9]* 7200 0$", s.value(record))

	require.NoError(t, s.another().Trust(t.Context()))
	assert.Regexp(t, "^"+id+" [1-9][0-9]* 7200 1$", s.value(record))
	s.expires(record, 30*24*time.Hour)
}
