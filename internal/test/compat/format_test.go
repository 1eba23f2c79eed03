package compat

// Releases run side by side on the same servers, so what they store must not change.
// These tests spell every name and value out, and take none from the library.

import (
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
)

// store is one new server, and what a test expects to find on it.
type store struct {
	*redis.Client
	t       *testing.T
	another opener
	since   time.Time // before any key was written
}

func newStore(t *testing.T) store {
	admins := start(t, 1)
	return store{admins[0], t, openerOf(t, admins, redis.Options{}), time.Now()}
}

// hasOnly checks the server's keys, apart from the restart guard's records, and their types.
func (s store) hasOnly(types map[string]string) {
	s.t.Helper()
	require.EventuallyWithT(s.t, func(c *assert.CollectT) {
		found := map[string]string{}
		for _, key := range rig.Keys(s.t, s.Client) {
			found[key] = s.Type(s.t.Context(), key).Val()
		}
		assert.Equal(c, types, found)
	}, rig.Patience, 5*time.Millisecond)
}

func (s store) value(key string) string { return s.Get(s.t.Context(), key).Val() }

// expires checks that key was given this TTL at some time during the test.
func (s store) expires(key string, ttl time.Duration) {
	s.t.Helper()
	left := s.PTTL(s.t.Context(), key).Val()
	assert.LessOrEqual(s.t, left, ttl, key)
	assert.GreaterOrEqual(s.t, left, ttl-time.Since(s.since)-time.Millisecond, key)
}

// waiter returns the one member of a queue, and checks that it is scored by when it
// began to wait, in Unix microseconds.
func (s store) waiter(queue string) string {
	s.t.Helper()
	members := s.ZRangeWithScores(s.t.Context(), queue, 0, -1).Val()
	require.Len(s.t, members, 1)
	assert.WithinRange(s.t, time.UnixMicro(int64(members[0].Score)), s.since, time.Now())
	return members[0].Member.(string)
}

// awaitListener waits until somebody has subscribed to channel.
func (s store) awaitListener(channel string) {
	s.t.Helper()
	rig.Eventually(s.t, "the waiter listens on "+channel, func() bool {
		return s.PubSubNumSub(s.t.Context(), channel).Val()[channel] == 1
	})
}

// overhear subscribes to channel, and returns a function that waits for the next message.
func (s store) overhear(channel string) (next func() string) {
	s.t.Helper()
	sub := s.Subscribe(s.t.Context(), channel)
	s.t.Cleanup(func() { _ = sub.Close() })
	_, err := sub.ReceiveTimeout(s.t.Context(), rig.Patience)
	require.NoError(s.t, err)
	return func() string {
		message, err := sub.ReceiveMessage(rig.Context(s.t))
		require.NoError(s.t, err)
		return message.Payload
	}
}

// lockLater calls Lock in the background, and returns where its result arrives.
func lockLater(t *testing.T, m *redlock.Mutex) <-chan error {
	ctx, result := rig.Context(t), make(chan error, 1)
	go func() { result <- m.Lock(ctx) }()
	return result
}

func TestFormatOfALock(t *testing.T) {
	s, ctx := newStore(t), rig.Context(t)
	r := s.another()
	plain, labelled := r.NewMutex("job"), r.NewMutex("a b", redlock.WithOwner("host:7"), redlock.WithTTL(time.Minute))
	require.NoError(t, plain.Lock(ctx))
	require.NoError(t, labelled.Lock(ctx))

	s.hasOnly(map[string]string{"locks:job": "string", "locks:a b": "string"})
	assert.Regexp(t, `^[0-9a-f]{32}$`, s.value("locks:job"))
	assert.Regexp(t, `^[0-9a-f]{32}:host:7$`, s.value("locks:a b"))
	s.expires("locks:job", time.Hour)
	s.expires("locks:a b", time.Minute)

	do(t, s.Client, "pexpire", "locks:job", time.Minute.Milliseconds())
	require.NoError(t, plain.Extend(ctx))
	assert.Equal(t, plain.Token(), s.value("locks:job"))
	s.expires("locks:job", time.Hour)

	require.NoError(t, plain.Unlock(ctx))
	require.NoError(t, labelled.Unlock(ctx))
	s.hasOnly(map[string]string{})
}

func TestFormatOfAWaiterAndAFence(t *testing.T) {
	for _, names := range []struct{ name, key, queue, fence string }{
		{"job", "locks:job", "locks:job:redlock:queue{locks:job}", "locks:job:redlock:fence{locks:job}"},
		{"{a}:job", "locks:{a}:job", "locks:{a}:job:redlock:queue", "locks:{a}:job:redlock:fence"},
		{"}", "locks:}", "locks:}:redlock:queue", "locks:}:redlock:fence"},
	} {
		t.Run(names.name, func(t *testing.T) {
			s, ctx := newStore(t), rig.Context(t)
			holder, waiter := s.another().NewMutex(names.name), s.another().NewMutex(names.name)
			require.NoError(t, holder.Lock(ctx))
			fence, err := holder.Fence(ctx)
			require.NoError(t, err)
			locked := lockLater(t, waiter)

			s.hasOnly(map[string]string{names.key: "string", names.queue: "zset", names.fence: "string"})
			assert.Equal(t, strconv.FormatInt(fence, 10), s.value(names.fence))
			assert.WithinRange(t, time.UnixMicro(fence), s.since, time.Now(), "a first fence is the time")
			s.expires(names.fence, time.Hour)
			channel := s.waiter(names.queue)
			assert.Regexp(t, `^locks::redlock:wake:[0-9a-f]{32}$`, channel)
			s.expires(names.queue, 2*time.Hour+5*time.Second) // the longest retry delay is an hour

			s.awaitListener(channel)
			next := s.overhear(channel)
			require.NoError(t, holder.Unlock(ctx))
			assert.Equal(t, names.key, next())
			require.NoError(t, <-locked)
			require.NoError(t, waiter.Unlock(ctx))
			s.hasOnly(map[string]string{names.fence: "string"})
		})
	}
}

// Here the test plays the other release, with plain commands.
func TestFormatIsReadAsItIsWritten(t *testing.T) {
	const queue = "locks:job:redlock:queue{locks:job}"
	s, ctx := newStore(t), rig.Context(t)
	do(t, s.Client, "set", "locks:job", "0123456789abcdef0123456789abcdef:other", "px", time.Hour.Milliseconds())
	do(t, s.Client, "set", "locks:job:redlock:fence{locks:job}", "9000000000000000")
	r := s.another()
	status, err := r.Inspect(ctx, "job")
	require.NoError(t, err)
	assert.Equal(t, "other", status.Owner)

	m := r.NewMutex("job")
	locked := lockLater(t, m)
	awaitWaiter(t, "job", []*redis.Client{s.Client}, nil)
	channel := s.waiter(queue)
	do(t, s.Client, "eval", "redis.call('del', KEYS[1], KEYS[2]) return redis.call('publish', ARGV[1], KEYS[1])",
		2, "locks:job", queue, channel)
	require.NoError(t, <-locked)
	fence, err := m.Fence(ctx)
	require.NoError(t, err)
	assert.EqualValues(t, 9000000000000001, fence)

	const theirs = "locks::redlock:wake:0123456789abcdef0123456789abcdef"
	next := s.overhear(theirs)
	do(t, s.Client, "zadd", queue, 1, theirs)
	require.NoError(t, m.Unlock(ctx))
	assert.Equal(t, "locks:job", next())
}

func TestFormatOfTheFounders(t *testing.T) {
	const record = "locks::redlock:founders"
	f, since := rig.Real(t, 3), time.Now()
	another := openerOf(t, f.Admin, redis.Options{})
	var runIDs []string
	for _, c := range f.Admin {
		runIDs = append(runIDs, c.InfoMap(f.Ctx, "server").Item("Server", "run_id"))
	}
	slices.Sort(runIDs)

	require.NoError(t, another().NewMutex("job").TryLock(f.Ctx))
	f.AwaitValue(record, strings.Join(runIDs, " "))
	store{Client: f.Admin[0], t: t, since: since}.expires(record, 30*24*time.Hour)

	// Here the test plays another release, which has found no founders, and then some.
	f.Run("flushall")
	require.NoError(t, f.Admin[0].Set(f.Ctx, record, "", time.Hour).Err())
	require.ErrorIs(t, another().NewMutex("none").TryLock(f.Ctx), redlock.ErrGuarded)
	f.Await("the empty record is copied", func(c *redis.Client) bool { return c.Get(f.Ctx, record).Err() == nil })
	f.RequireValue(record, "")
	f.Set(record, runIDs[2]+" "+runIDs[0])
	require.NoError(t, another().NewMutex("some").TryLock(f.Ctx))
}

func TestFormatOfAMinimumHold(t *testing.T) {
	s, ctx := newStore(t), rig.Context(t)
	r := s.another(redlock.WithMinHold(24 * time.Hour))
	for _, m := range []*redlock.Mutex{r.NewMutex("job"), r.NewMutex("labelled", redlock.WithOwner("host:7"))} {
		require.NoError(t, m.Lock(ctx))
		require.NoError(t, m.Unlock(ctx))
	}
	s.hasOnly(map[string]string{"locks:job": "string", "locks:labelled": "string"})
	assert.Equal(t, "00000000000000000000000000000001", s.value("locks:job"))
	assert.Equal(t, "00000000000000000000000000000001:host:7", s.value("locks:labelled"))
	assert.InDelta(t, 24*time.Hour, s.PTTL(ctx, "locks:job").Val(), float64(2*rig.Patience))
}
