package compat

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis logs every failed dial
	os.Exit(m.Run())
}

const (
	prefix   = "locks:" // as in the documented ACL
	password = "open-sesame"
)

// polling is for a waiter that nobody wakes.
var polling = redlock.WithRetryDelay(time.Millisecond, 10*time.Millisecond)

// durable are the arguments of a server on which Check finds nothing.
var durable = []string{"--appendonly", "yes", "--appendfsync", "always"}

// start starts n servers, and returns a client for setting up each.
func start(t *testing.T, n int, args ...string) []*redis.Client {
	t.Helper()
	return rig.RealAlone(t, n, args...).Admin
}

// connect returns new clients with these options for the servers of admins.
func connect(admins []*redis.Client, opts redis.Options) []*redis.Client {
	clients := make([]*redis.Client, len(admins))
	for i, admin := range admins {
		own := opts
		own.Addr = admin.Options().Addr
		clients[i] = redis.NewClient(&own)
	}
	return clients
}

// open returns a Redlock in which no lock expires and no waiter polls during a
// test. It takes over the clients.
func open[C redis.UniversalClient](t *testing.T, clients []C, opts ...redlock.Option) *redlock.Redlock {
	t.Helper()
	unhurried := []redlock.Option{
		redlock.WithKeyPrefix(prefix), redlock.WithTTL(time.Hour),
		redlock.WithNodeTimeout(rig.Patience), rig.NoPolling,
	}
	return rig.Open(t, clients, append(unhurried, opts...)...)
}

// opener returns another Redlock on the same servers, as another process would have.
type opener func(opts ...redlock.Option) *redlock.Redlock

func openerOf(t *testing.T, admins []*redis.Client, options redis.Options) opener {
	return func(opts ...redlock.Option) *redlock.Redlock { return open(t, connect(admins, options), opts...) }
}

func do(t *testing.T, c *redis.Client, args ...any) {
	t.Helper()
	require.NoError(t, c.Do(t.Context(), args...).Err())
}

// cycle takes a lock through every call. owners are the servers that have its key,
// and peers the other shards of their cluster, if any.
func cycle(t *testing.T, name string, another opener, owners []*redis.Client, peers ...*redis.Client) {
	t.Helper()
	ctx := rig.Context(t)
	first := another()
	holder, waiter := first.NewMutex(name, redlock.WithOwner("first")), another().NewMutex(name)
	require.NoError(t, holder.Lock(ctx))
	for _, c := range owners {
		rig.Eventually(t, "the token is stored", func() bool { return c.Get(ctx, prefix+name).Val() == holder.Token() })
	}
	require.ErrorIs(t, waiter.TryLock(ctx), redlock.ErrTaken)
	require.NoError(t, holder.Extend(ctx))
	earlier, err := holder.Fence(ctx)
	require.NoError(t, err)
	status, err := first.Inspect(ctx, name)
	require.NoError(t, err)
	assert.True(t, status.Held)
	assert.Equal(t, "first", status.Owner)

	woken := make(chan error, 1)
	go func() { woken <- waiter.Lock(ctx) }() // its next poll is an hour away
	awaitWaiter(t, name, owners, peers)
	require.NoError(t, holder.Unlock(ctx))
	require.NoError(t, <-woken)
	later, err := waiter.Fence(ctx)
	require.NoError(t, err)
	assert.Greater(t, later, earlier)
	require.NoError(t, waiter.Unlock(ctx))
	awaitFree(t, name, owners)

	// The servers have just started, and the strict guard knows no founders.
	guarded := another(redlock.WithRestartGuard(time.Hour))
	err = guarded.NewMutex(name).TryLock(ctx)
	require.ErrorIs(t, err, redlock.ErrGuarded)
	require.ErrorContains(t, err, "restarted too recently")
	report, err := guarded.Check(ctx)
	require.ErrorIs(t, err, redlock.ErrNoQuorum)
	assert.Contains(t, kinds(report.Nodes[0]), redlock.ProblemGuarded)

	report, err = first.Check(ctx)
	require.NoError(t, err)
	for _, n := range report.Nodes {
		assert.True(t, n.Usable)
		assert.Subset(t, []redlock.ProblemKind{redlock.ProblemFailover}, kinds(n), "%v", report)
	}
}

// awaitWaiter waits until every owner has a waiter in name's queue, and the
// waiter's process has subscribed there or on a peer.
func awaitWaiter(t *testing.T, name string, owners, peers []*redis.Client) {
	t.Helper()
	awaitQueued(t, format.QueueKey(prefix+name), owners, peers)
}

func awaitQueued(t *testing.T, queue string, owners, peers []*redis.Client) {
	t.Helper()
	ctx := t.Context()
	for _, c := range owners {
		rig.Eventually(t, "a waiter is queued and listens", func() bool {
			queued := c.ZRange(ctx, queue, 0, -1).Val()
			listens := func(c *redis.Client) bool { return c.PubSubNumSub(ctx, queued[0]).Val()[queued[0]] == 1 }
			return len(queued) == 1 && (listens(c) || slices.ContainsFunc(peers, listens))
		})
	}
}

func awaitFree(t *testing.T, name string, owners []*redis.Client) {
	t.Helper()
	awaitGone(t, prefix+name, owners)
}

func awaitGone(t *testing.T, key string, owners []*redis.Client) {
	t.Helper()
	for _, c := range owners {
		rig.Eventually(t, key+" is gone", func() bool {
			n, err := c.Exists(t.Context(), key).Result()
			return err == nil && n == 0
		})
	}
}

type kindList = []redlock.ProblemKind

func kinds(n redlock.NodeReport) (list kindList) {
	for _, p := range n.Problems {
		list = append(list, p.Kind)
	}
	return list
}

// expect checks a Redlock of one node, and returns what it found.
func expect(t *testing.T, r *redlock.Redlock, usable bool, want ...redlock.ProblemKind) redlock.Report {
	t.Helper()
	report, err := r.Check(rig.Context(t))
	require.Len(t, report.Nodes, 1, "%v", err)
	assert.Equal(t, want, kinds(report.Nodes[0]), "%v", report)
	assert.Equal(t, usable, report.Nodes[0].Usable)
	assert.NotContains(t, report.String(), password)
	if usable {
		require.NoError(t, err)
	} else {
		require.ErrorIs(t, err, redlock.ErrNoQuorum)
		assert.NotContains(t, err.Error(), password)
	}
	return report
}
