package redlocktest_test

import (
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/redlocktest"
)

// inBothTimes runs a test outside a bubble and inside one.
func inBothTimes(t *testing.T, test func(*testing.T)) {
	t.Run("real time", test)
	t.Run("fake time", func(t *testing.T) { synctest.Test(t, test) })
}

// connect opens a connection as the client would.
func connect(t *testing.T, c *redis.Client) session {
	t.Helper()
	conn, err := c.Options().Dialer(t.Context(), "tcp", c.Options().Addr)
	require.NoError(t, err)
	return newSession(t, conn)
}

func TestExpireTakesTheLockFromItsHolder(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		nodes := redlocktest.New(t, 3)
		nodes.Node(2).Stop() // the lock is then on both of the others when TryLock returns
		clients := nodes.Clients()
		locks := rig.Open(t, clients, redlock.WithKeyPrefix("app:"), redlock.WithTTL(time.Hour), redlock.WithNodeTimeout(rig.Patience))
		expired, other := locks.NewMutex("expired"), locks.NewMutex("other")
		require.NoError(t, expired.TryLock(t.Context()))
		require.NoError(t, other.TryLock(t.Context()))

		nodes.Expire("app:expired")
		for _, c := range clients[:2] {
			assert.Equal(t, []string{"app:other"}, rig.Keys(t, c))
		}
		assert.True(t, expired.Until().After(time.Now()), "the holder does not know yet")
		assert.ErrorIs(t, expired.Extend(t.Context()), redlock.ErrLost)
	})
}

func TestPartitionHoldsBackOneClientsCommands(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		nodes := redlocktest.New(t, 1)
		mine, theirs := nodes.Clients()[0], connect(t, nodes.Clients()[0])
		old := connect(t, mine)
		old.expect(t, "+PONG", "PING")

		heal := nodes.Partition(mine)
		fresh := connect(t, mine)
		old.expectHang(t, "SET", "old", "1")
		fresh.expectHang(t, "SET", "fresh", "1")
		theirs.expect(t, ":0", "DBSIZE")

		heal()
		old.expectReply(t, "+OK")
		fresh.expectReply(t, "+OK")
		theirs.expect(t, ":2", "DBSIZE")
	})
}

func TestPartitionHoldsBackMessagesAndTheNodesClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := redlocktest.New(t, 1)
		mine, theirs := nodes.Clients()[0], nodes.Clients()[0]
		sub := mine.Subscribe(t.Context(), "channel")
		defer sub.Close()
		_, err := sub.Receive(t.Context())
		require.NoError(t, err)

		heal := nodes.Partition(mine)
		require.NoError(t, theirs.Publish(t.Context(), "channel", "hello").Err())
		synctest.Wait()
		nodes.Node(0).Stop()
		_, err = sub.ReceiveTimeout(t.Context(), time.Hour)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)

		heal()
		message, err := sub.ReceiveMessage(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "hello", message.Payload)
	})
}

func TestCommandOfAClosedConnectionRunsAtTheHeal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := redlocktest.New(t, 1)
		c := nodes.Clients()[0]
		heal := nodes.Partition(c)
		s := connect(t, c)
		s.expectHang(t, "SET", "late", "1")
		require.NoError(t, s.Close())
		_, err := s.call(rig.Patience, "PING")
		require.ErrorIs(t, err, net.ErrClosed)

		heal()
		synctest.Wait()
		assert.Equal(t, "1", c.Get(t.Context(), "late").Val())
	})
}

func TestPartitionsOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := redlocktest.New(t, 1)
		c := nodes.Clients()[0]
		first, second := nodes.Partition(c), nodes.Partition(c, c)
		first()
		first()
		s := connect(t, c)
		s.expectHang(t, "PING")
		second()
		s.expectReply(t, "+PONG")
	})
}

func TestDelaySlowsEveryRoundTrip(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		nodes := redlocktest.New(t, 1)
		c := nodes.Clients()[0]
		s := connect(t, c)
		nodes.Delay(50*time.Millisecond, c)
		start := time.Now()
		s.expect(t, "+PONG", "PING")
		assert.GreaterOrEqual(t, time.Since(start), 50*time.Millisecond)
	})
}

func TestDelayIsExactInFakeTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := redlocktest.New(t, 1)
		far, near := nodes.Clients()[0], nodes.Clients()[0]
		set := func(c *redis.Client) time.Duration {
			start := time.Now()
			require.NoError(t, c.Set(t.Context(), "key", 1, time.Minute).Err())
			return time.Since(start)
		}
		assert.Zero(t, set(far))

		nodes.Delay(2*time.Second, far)
		assert.Equal(t, 2*time.Second, set(far))
		assert.Equal(t, 59*time.Second, near.TTL(t.Context(), "key").Val(), "the command ran halfway")
		assert.Zero(t, set(near))

		nodes.Delay(0, far)
		assert.Zero(t, set(far))
	})
}

func TestFaultsPanicOnBadArguments(t *testing.T) {
	nodes := redlocktest.New(t, 1)
	own, foreign := nodes.Clients()[0], redlocktest.New(t, 1).Clients()[0]
	const notOurs = "redlocktest: client 1 is not from these nodes' Clients"
	assert.PanicsWithValue(t, notOurs, func() { nodes.Partition(own, foreign) })
	assert.PanicsWithValue(t, notOurs, func() { nodes.Delay(time.Hour, own, nil) })
	assert.PanicsWithValue(t, "redlocktest: negative round trip -1s", func() { nodes.Delay(-time.Second, own) })
	connect(t, own).expect(t, "+PONG", "PING")
}

func TestAFailoverLosesOnlyTheWritesSinceReplicationPaused(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		nodes := redlocktest.New(t, 1)
		node, c, ctx := nodes.Node(0), nodes.Clients()[0], t.Context()
		info := func() string { return c.Do(ctx, "info").String() }
		require.NoError(t, c.Set(ctx, "deleted", "1", time.Hour).Err())
		require.NoError(t, c.ZAdd(ctx, "set", redis.Z{Member: "old"}).Err())
		before, open := info(), connect(t, c)

		node.PauseReplication()
		require.NoError(t, c.Del(ctx, "deleted").Err())
		require.NoError(t, c.ZAdd(ctx, "set", redis.Z{Member: "new"}).Err())
		require.NoError(t, c.Set(ctx, "lost", "1", 0).Err())
		node.Failover()

		open.expectDropped(t)
		assert.ElementsMatch(t, []string{"deleted", "set"}, c.Keys(ctx, "*").Val())
		assert.Equal(t, []string{"old"}, c.ZRange(ctx, "set", 0, -1).Val())
		assert.InDelta(t, time.Hour, c.PTTL(ctx, "deleted").Val(), float64(time.Minute))
		assert.NotEqual(t, before, info())
		assert.Contains(t, info(), "uptime_in_seconds:31536000")

		require.NoError(t, c.Set(ctx, "kept", "1", 0).Err())
		node.Failover()
		assert.Equal(t, "1", c.Get(ctx, "kept").Val())
	})
}
