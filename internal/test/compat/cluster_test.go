package compat

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/testenv"
)

const halfOfSlots = 8192

// cluster is the shards of a cluster. With two, each has half of the slots at first.
type cluster []*redis.Client

// A shard that is frozen for the length of a test is not declared failed.
var clustered = []string{"--cluster-enabled", "yes", "--cluster-node-timeout", "600000"}

func startCluster(t *testing.T, shards int) cluster {
	t.Helper()
	return formCluster(t, start(t, shards, clustered...))
}

func formCluster(t *testing.T, shards []*redis.Client) cluster {
	t.Helper()
	slots := 2 * halfOfSlots / len(shards)
	for i, c := range shards {
		require.NoError(t, c.ClusterAddSlotsRange(t.Context(), i*slots, (i+1)*slots-1).Err())
		do(t, c, "cluster", "set-config-epoch", i+1)
	}
	for _, c := range shards[1:] {
		host, port := hostPort(c)
		do(t, shards[0], "cluster", "meet", host, port)
	}
	for _, c := range shards {
		rig.Eventually(t, "the cluster forms", func() bool {
			return strings.Contains(c.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
		})
	}
	return shards
}

func (c cluster) client(seed int) *redis.ClusterClient {
	return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{c[seed].Options().Addr}})
}

// locate returns name's slot, the shard that has it at first, and the other one.
func (c cluster) locate(t *testing.T, name string) (slot int64, owner, other *redis.Client) {
	t.Helper()
	slot, err := c[0].ClusterKeySlot(t.Context(), prefix+name).Result()
	require.NoError(t, err)
	return slot, c[slot/halfOfSlots], c[1-slot/halfOfSlots]
}

func TestCluster(t *testing.T) {
	t.Parallel()
	shards := startCluster(t, 2)
	another := func(opts ...redlock.Option) *redlock.Redlock {
		return open(t, []*redis.ClusterClient{shards.client(0)}, opts...)
	}

	t.Run("names", func(t *testing.T) {
		used := map[*redis.Client]bool{}
		for _, name := range []string{"a", "b", "c", "d", "{a}:job", "job:{b}", "{c}{}", "}{d}"} {
			_, owner, other := shards.locate(t, name)
			used[owner] = true
			cycle(t, name, another, []*redis.Client{owner}, other)
		}
		assert.Len(t, used, len(shards))
	})

	t.Run("kinds", func(t *testing.T) {
		for _, name := range []string{"a", "b", "c", "{a}:job"} {
			_, owner, other := shards.locate(t, name)
			readers(t, name, another, []*redis.Client{owner}, other)
			permits(t, name, another, []*redis.Client{owner}, other)
			handoff(t, name, another, []*redis.Client{owner})
		}
		several(t, []string{"a", "b", "c", "d"}, another) // on both shards, as above
	})

	t.Run("braces that form no tag", func(t *testing.T) {
		r := another()
		for _, name := range []string{"{", "}", "{}", "}{", "{}{a}"} {
			assert.ErrorIs(t, r.NewMutex(name).Lock(rig.Context(t)), redlock.ErrInvalid, name)
		}
	})

	t.Run("Check", func(t *testing.T) {
		expect(t, another(), true, redlock.ProblemFailover)

		report, err := open(t, []*redis.ClusterClient{shards.client(0), shards.client(1)}).Check(rig.Context(t))
		require.ErrorIs(t, err, redlock.ErrNoQuorum)
		assert.Contains(t, kinds(report.Nodes[1]), redlock.ProblemDuplicate)

		report, err = open(t, connect(shards, redis.Options{})).Check(rig.Context(t))
		require.ErrorIs(t, err, redlock.ErrNoQuorum, "only one shard serves a key")
		for _, n := range report.Nodes {
			assert.Contains(t, kinds(n), redlock.ProblemFailover)
		}
	})

	t.Run("a slot moves", func(t *testing.T) {
		ctx := rig.Context(t)
		m, rival := another().NewMutex("moving"), another().NewMutex("moving")
		stillHeld := func() {
			t.Helper()
			require.NoError(t, m.Extend(ctx))
			// While the slot is on its way, the server turns away the clean-up, which has
			// two keys. That must not count as a failure of the node.
			for range 5 {
				require.ErrorIs(t, rival.TryLock(ctx), redlock.ErrTaken)
			}
		}
		require.NoError(t, m.Lock(ctx))
		stillHeld()
		slot, from, to := shards.locate(t, m.Name())
		id := func(c *redis.Client) any { return c.Do(ctx, "cluster", "myid").Val() }

		do(t, to, "cluster", "setslot", slot, "importing", id(from))
		do(t, from, "cluster", "setslot", slot, "migrating", id(to))
		stillHeld()
		host, port := hostPort(to)
		do(t, from, "migrate", host, port, prefix+m.Name(), 0, rig.Patience.Milliseconds())
		stillHeld()
		do(t, to, "cluster", "setslot", slot, "node", id(to))
		do(t, from, "cluster", "setslot", slot, "node", id(to))
		stillHeld()
		require.NoError(t, m.Unlock(ctx))
		cycle(t, m.Name(), another, []*redis.Client{to}, from)
	})
}

func TestAFrozenShardDoesNotAffectTheOthers(t *testing.T) {
	t.Parallel()
	servers := testenv.Servers(t, 2, clustered...)
	shards := formCluster(t, testenv.Clients(t, testenv.Addrs(servers)))
	names := map[*redis.Client][]string{}
	for i := range 64 {
		_, owner, _ := shards.locate(t, strconv.Itoa(i))
		names[owner] = append(names[owner], strconv.Itoa(i))
	}
	healthy, frozen := names[shards[0]], names[shards[1]]
	r, ctx := open(t, []*redis.ClusterClient{shards.client(0)}, redlock.WithNodeTimeout(2*time.Second)), rig.Context(t)
	held := r.NewMutex(healthy[0])
	require.NoError(t, held.Lock(ctx))
	works := func(name string) {
		t.Helper()
		require.NoError(t, held.Extend(ctx))
		m := r.NewMutex(name)
		require.NoError(t, m.TryLock(ctx))
		require.NoError(t, m.Unlock(ctx))
	}

	servers[1].Freeze()
	var stuck sync.WaitGroup
	defer stuck.Wait()
	for _, name := range frozen { // more of them than a node has pipelines
		stuck.Go(func() { assert.ErrorIs(t, r.NewMutex(name).TryLock(ctx), redlock.ErrNoQuorum) })
		works(healthy[1])
	}
	stuck.Wait() // now the frozen shard is known to be down
	for _, name := range healthy[1:] {
		works(name)
	}

	servers[1].Thaw()
	require.NoError(t, r.NewMutex(frozen[0], polling).Lock(ctx))
}

// A cluster client that has no slots yet loads them even for PoolStats, so a ping must not ask for those.
func TestAClusterThatIsFrozenFromTheStartHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	frozen := testenv.Servers(t, 1, clustered...)[0]
	frozen.Freeze()
	healthy := connect(start(t, 2), redis.Options{})
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{frozen.Addr}, ReadTimeout: time.Hour})
	r, ctx := open(t, []redis.UniversalClient{healthy[0], healthy[1], cluster}), rig.Context(t)
	warmed(t, open(t, connect(healthy, redis.Options{})), "job") // a set is not new while a node is silent
	defer frozen.Thaw()

	const nodeTimeout = 50 * time.Millisecond
	context.AfterFunc(ctx, frozen.Thaw)                            // frees a call that hangs
	for start := time.Now(); time.Since(start) < 10*nodeTimeout; { // long enough for a ping
		m := r.NewMutex("job", polling, redlock.WithNodeTimeout(nodeTimeout))
		require.NoError(t, m.Do(ctx, func(context.Context) error { return nil }))
	}
	require.NoError(t, ctx.Err())
}

func TestOnAClusterEachShardHasItsOwnGuard(t *testing.T) {
	f := rig.Real(t, 2, clustered...)
	shards := formCluster(t, f.Admin)
	another := func() *redlock.Redlock { return open(t, []*redis.ClusterClient{shards.client(0)}) }
	names := map[*redis.Client][]string{}
	running := another()
	for i := range 16 {
		_, owner, _ := shards.locate(t, strconv.Itoa(i))
		names[owner] = append(names[owner], strconv.Itoa(i))
		require.NoError(t, running.NewMutex(strconv.Itoa(i)).TryDo(f.Ctx, rig.Work(0)), "new shards vote at once")
	}

	// The shard that restarts is the one with the record of the founders.
	_, restarted, other := shards.locate(t, ":redlock:founders")
	f.Restart(slices.Index(shards, restarted))
	rig.Eventually(t, "the shard serves again", func() bool {
		err := running.NewMutex(names[restarted][0]).TryLock(f.Ctx)
		require.ErrorIs(t, err, redlock.ErrNoQuorum)
		return errors.Is(err, redlock.ErrGuarded)
	})
	for _, r := range []*redlock.Redlock{running, another()} {
		for _, name := range names[restarted] {
			require.ErrorIs(t, r.NewMutex(name).TryLock(f.Ctx), redlock.ErrGuarded)
		}
		for _, name := range names[other] {
			require.NoError(t, r.NewMutex(name).TryDo(f.Ctx, rig.Work(0)))
		}
	}
}
