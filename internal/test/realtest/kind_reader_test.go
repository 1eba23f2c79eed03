package realtest

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/testenv"
)

var jobReaders, jobWriter = format.ReadersKey("job"), format.WriterKey("job")

// newReader returns a reader of "job" that has reached every node.
func newReader(f *rig.Fleet, r *redlock.Redlock, opts ...redlock.MutexOption) *redlock.Mutex {
	f.T.Helper()
	m := held(f, r.NewReadMutex("job", opts...))
	f.Delivered(r, "job")
	return m
}

func awaitMark(f *rig.Fleet) {
	f.T.Helper()
	f.Await("a waiting writer has set its key", func(c *redis.Client) bool { return c.Exists(f.Ctx, jobWriter).Val() == 1 })
}

func TestReadersShareAndExcludeAnySetNX(t *testing.T) {
	f := rig.Real(t, 3)
	r := f.Redlock(redlock.WithOwner("host"))
	f.Run("set job foreign nx")
	rig.Only(t, r.NewReadMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
	f.Delivered(r, "job")
	f.AwaitValue("job", "foreign")
	f.Run("del job")
	f.AwaitEmpty()

	for _, reader := range []*redlock.Mutex{newReader(f, r), newReader(f, r), newReader(f, f.Redlock())} {
		for _, c := range f.Admin {
			require.False(t, c.SetNX(f.Ctx, "job", "foreign", rig.Forever).Val())
		}
		rig.Only(t, r.NewMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
		rig.Only(t, reader.TryLock(f.Ctx), redlock.ErrTaken) // one value is one holder
		f.Delivered(r, "job")
		require.NoError(t, reader.Unlock(f.Ctx))
	}
	f.AwaitEmpty()
}

func TestInspectAndHolderShowReaders(t *testing.T) {
	f := rig.Real(t, 3)
	r := f.Redlock(redlock.WithOwner("host"))
	newReader(f, r)
	status, err := r.Inspect(f.Ctx, "job")
	require.NoError(t, err)
	require.True(t, status.Held && status.Readers && !status.Stuck, status)
	require.Empty(t, status.Owner)
	require.Greater(t, status.Remaining, rig.Forever)
	require.Contains(t, status.String(), "held by readers")
	for _, n := range status.Nodes {
		require.True(t, n.Readers && n.State == redlock.KeyHeld && n.Owner == "", n)
	}
	owner, isHeld, err := r.Holder(f.Ctx, "job")
	require.NoError(t, err)
	require.True(t, isHeld)
	require.Empty(t, owner)
}

func TestAReadersKeysExpireWithTheLastReader(t *testing.T) {
	f := rig.Real(t, 3)
	r := f.Redlock()
	expireAfter := func(ttl time.Duration) {
		t.Helper()
		f.Delivered(r, "job")
		f.RequireTTL("job", ttl-2*rig.Patience, ttl)
		f.RequireTTL(jobReaders, ttl-2*rig.Patience, ttl)
	}
	long := newReader(f, r)
	short := newReader(f, r, brief(rig.Forever)...)
	expireAfter(2 * rig.Forever)
	require.NoError(t, short.Extend(f.Ctx))
	expireAfter(2 * rig.Forever)
	require.NoError(t, short.Unlock(f.Ctx))
	expireAfter(2 * rig.Forever)
	rig.Only(t, r.NewMutex("job").TryLock(f.Ctx), redlock.ErrTaken)

	held(f, short)
	require.NoError(t, long.Unlock(f.Ctx))
	expireAfter(rig.Forever)
}

func TestAReadersExpiryIsOnTheNodesClock(t *testing.T) {
	f := rig.Real(t, 1)
	var sent atomic.Int64
	// By the time that a command is sent, any reading of the client's clock in it is behind.
	m := newReader(f, hooked(f, func(cmd redis.Cmder) {
		if slices.Contains(cmd.Args(), any(jobReaders)) {
			time.Sleep(5 * time.Millisecond)
			sent.Store(f.Admin[0].Time(f.Ctx).Val().UnixMilli())
		}
	}))
	expiry := int64(f.Admin[0].ZScore(f.Ctx, jobReaders, m.Token()).Val())
	require.GreaterOrEqual(t, expiry-sent.Load(), (2 * rig.Forever).Milliseconds())
}

func TestAReaderThatHasExpiredOnTheNodesIsNotRevived(t *testing.T) {
	f := rig.Real(t, 3)
	r := f.Redlock()
	newReader(f, r)
	for _, call := range []func(*redlock.Mutex, context.Context) error{(*redlock.Mutex).Extend, (*redlock.Mutex).Unlock} {
		m := newReader(f, r)
		f.Run("zadd " + jobReaders + " 1 " + m.Token())
		rig.Only(t, call(m, f.Ctx), redlock.ErrLost)
	}
}

func TestAReadersCommandsCanRunTwice(t *testing.T) {
	f := rig.Real(t, 1)
	r, links := f.Linked()
	other := newReader(f, r)
	require.NoError(t, newReader(f, r).Unlock(f.Ctx)) // loads the scripts

	m := r.NewReadMutex("job")
	for i, call := range []func(context.Context) error{m.TryLock, m.Unlock} {
		links[0].LoseReply(jobReaders)
		require.NoError(t, call(f.Ctx))
		require.Equal(t, i+1, links[0].Lost())
	}
	require.Equal(t, []string{other.Token()}, f.Admin[0].ZRange(f.Ctx, jobReaders, 0, -1).Val())
	f.AwaitValue("job", format.ReadersValue)
}

func TestAReadersRepeatPassesAWaitingWriterThatCameAfterItsFirstCopy(t *testing.T) {
	f := rig.Real(t, 1)
	newReader(f, f.Redlock())
	links, addrs := testenv.Links(t, f.Servers)
	clients := testenv.NewClients(addrs)
	clients[0].AddHook(beforePipeline(func([]redis.Cmder) {
		if links[0].Lost() > 0 {
			f.Admin[0].ZAdd(f.Ctx, format.QueueKey("job"), redis.Z{Score: 1, Member: "waiter"})
			f.Admin[0].Set(f.Ctx, jobWriter, "waiter", 0)
		}
	}))
	r := rig.Open(t, clients, rig.Unhurried()...)
	require.NoError(t, newReader(f, r).Unlock(f.Ctx)) // loads the scripts
	links[0].LoseReply(jobReaders)
	require.NoError(t, r.NewReadMutex("job").TryLock(f.Ctx))
	awaitMark(f)
}

func TestAReadersLateReleaseLeavesAWriterAlone(t *testing.T) {
	f := rig.Real(t, 3)
	r := f.Redlock()
	releasing, extending := newReader(f, r), newReader(f, r)
	f.Run("del job") // as by eviction, so the set still lists both
	writer := f.LockEverywhere(f.Redlock(), "job")

	rig.Only(t, releasing.Unlock(f.Ctx), redlock.ErrLost)
	rig.Only(t, extending.Extend(f.Ctx), redlock.ErrLost)
	rig.Only(t, extending.Unlock(f.Ctx), redlock.ErrLost)
	f.Delivered(r, "job")
	f.AwaitValue("job", writer.Token())
	require.NoError(t, writer.Extend(f.Ctx))
}

func TestANewReaderDoesNotReviveThoseFromBeforeAWriter(t *testing.T) {
	f := rig.Real(t, 3)
	r := f.Redlock()
	old := newReader(f, r)
	f.Run("del job")
	require.NoError(t, f.Lock(r, "job").Unlock(f.Ctx))
	newReader(f, r)
	rig.Only(t, old.Extend(f.Ctx), redlock.ErrLost)
}

func TestAReadersRepairPassesAWaitingWriterButNotOneThatHolds(t *testing.T) {
	f := rig.Real(t, 5)
	r := f.Redlock()
	m := newReader(f, r)
	f.Run("del job "+jobReaders, 3)
	f.Run("set job writer", 4)
	f.Run("zadd " + format.QueueKey("job") + " 1 waiter")
	f.Run("set " + jobWriter + " waiter")

	require.NoError(t, m.Extend(f.Ctx))
	f.Delivered(r, "job")
	f.AwaitValue("job", format.ReadersValue, 3)
	require.Equal(t, "writer", f.Admin[4].Get(f.Ctx, "job").Val())
}

func TestAReadersExtensionNeedsTheGuard(t *testing.T) {
	f := rig.Real(t, 3)
	f.Age()
	r, links := f.Linked()
	// The reader has nodes 0 and 1. A writer's attempt has node 2, and is on its way to node 1.
	f.Run("set job writer", 2)
	m := newReader(f, r)
	f.Delivered(r, "job")

	// Node 2 forgets the vote that it gave the writer, and the reader repairs it.
	f.Restart(2)
	require.NoError(t, m.Extend(f.Ctx))
	f.AwaitValue("job", format.ReadersValue, 2)

	// If nodes 0 and 2 could extend, the reader would be valid when node 1 lets the writer in.
	links[1].Cut()
	until := m.Until()
	err := m.Extend(f.Ctx)
	rig.Only(t, err, redlock.ErrNoQuorum)
	require.Equal(t, redlock.OutcomeNoVote, rig.Details(t, err).Nodes[2].Outcome)
	require.Equal(t, until, m.Until())

	f.Age()
	require.NoError(t, m.Extend(f.Ctx))
}

func TestAWaitingWriterKeepsNewReadersOutUntilItArrives(t *testing.T) {
	f := rig.Real(t, 3)
	r := f.Redlock()
	reader := newReader(f, r)
	far := f.ColdProcess(rig.NoPolling)
	writer := far.NewMutex("job")
	result := locking(f, writer)
	f.AwaitQueued("job", 1)
	awaitMark(f)
	rig.Only(t, r.NewReadMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
	require.NoError(t, reader.Extend(f.Ctx))

	// The lock is free and the writer has been woken, but its attempt is still on its way.
	resume := far.Wires.Pause(t)
	require.NoError(t, reader.Unlock(f.Ctx))
	f.AwaitValue("job", "")
	rig.Only(t, r.NewReadMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
	resume()
	require.NoError(t, rig.Receive(t, result).Err)

	// The waiting writer's key is void without its entry in the queue.
	require.NoError(t, writer.Unlock(f.Ctx))
	f.Delivered(far.Redlock, "job")
	awaitMark(f)
	newReader(f, r)
}

func TestTheLastReaderWakesTheQueueIfNoWaitingWriterListens(t *testing.T) {
	f := rig.Real(t, 1)
	r := f.Redlock()
	for _, writerWaits := range []bool{false, true} {
		reader := newReader(f, r)
		woken := f.StandIn("job", fmt.Sprint("next-", writerWaits))
		if writerWaits {
			f.Run("zadd " + format.QueueKey("job") + " 1 crashed")
			f.Run("set " + jobWriter + " crashed")
		}
		require.NoError(t, reader.Unlock(f.Ctx))
		require.Equal(t, "job", rig.Receive(t, woken).Payload)
	}
}

func TestAReaderThatHasWaitedLeavesTheWaitingWriterInTheQueue(t *testing.T) {
	f := rig.Real(t, 1)
	holder := f.Lock(f.Redlock(), "job")
	r := f.Redlock(rig.NoPolling)
	result := locking(f, r.NewReadMutex("job"))
	f.AwaitQueued("job", 1)
	f.StandIn("job", "writer")
	f.Run("set " + jobWriter + " writer")
	require.NoError(t, holder.Unlock(f.Ctx))
	require.NoError(t, rig.Receive(t, result).Err)
	f.Delivered(r, "job")
	rig.Only(t, r.NewReadMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
}

func TestAReaderDoesNotTakeAWaitingWriterForASplitVote(t *testing.T) {
	f := rig.Real(t, 3)
	f.Run("zadd "+format.QueueKey("job")+" 1 waiter", 0, 1)
	f.Run("set "+jobWriter+" waiter", 0, 1)
	var log rig.EventLog
	m := f.Redlock(rig.NoPolling, redlock.WithObserver(log.Add)).NewReadMutex("job")
	rig.Only(t, m.TryLock(f.Ctx), redlock.ErrTaken)
	require.Equal(t, 1, log.Of(redlock.EventNotAcquired)[0].Attempts)
}

func TestAReaderYieldsOnlyToAnOlderWriter(t *testing.T) {
	f := rig.Real(t, 1)
	r := f.Redlock()
	newReader(f, r)
	f.Run("set " + jobWriter + " waiter")
	f.Run(fmt.Sprint("zadd ", format.QueueKey("job"), " ", time.Now().Add(rig.Forever).UnixMicro(), " waiter"))
	newReader(f, r)

	// The waiting writer's key goes to the older writer, and stays with it.
	locking(f, f.Redlock(rig.NoPolling).NewMutex("job"))
	f.AwaitQueued("job", 1)
	oldest := f.Admin[0].ZRange(f.Ctx, format.QueueKey("job"), 0, 0).Val()[0]
	f.AwaitValue(jobWriter, oldest)
	locking(f, f.Redlock(rig.NoPolling).NewMutex("job"))
	f.AwaitQueued("job", 2)
	f.AwaitValue(jobWriter, oldest)
	rig.Only(t, r.NewReadMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
}
