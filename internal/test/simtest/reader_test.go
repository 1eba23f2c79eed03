package simtest

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

// read returns a locked reader of "job".
func read(f *rig.Fleet, r *redlock.Redlock, opts ...redlock.MutexOption) *redlock.Mutex {
	f.T.Helper()
	m := r.NewReadMutex("job", opts...)
	require.NoError(f.T, m.TryLock(f.Ctx))
	f.Settle()
	return m
}

// queueUp calls Lock in the background, and lets a moment pass, so that the next caller is younger.
func queueUp(f *rig.Fleet, m *redlock.Mutex) <-chan rig.Result {
	defer time.Sleep(ms)
	return f.Async(f.Ctx, m.Lock)
}

// requireIn checks that a call of Lock has succeeded by now.
func requireIn(f *rig.Fleet, result <-chan rig.Result) {
	f.T.Helper()
	f.Settle()
	require.NotEmpty(f.T, result, "it still waits")
	require.NoError(f.T, (<-result).Err)
}

func TestACrashedReaderIsGoneAfterItsOwnTTL(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		live := read(f, f.Redlock())
		read(f, f.Redlock(), redlock.WithTTL(time.Second))
		readersAfter := func(d time.Duration) int64 {
			time.Sleep(d)
			require.NoError(t, live.Extend(f.Ctx))
			return f.Admin[0].ZCard(f.Ctx, format.ReadersKey("job")).Val()
		}
		require.EqualValues(t, 2, readersAfter(time.Second-ms))
		require.EqualValues(t, 1, readersAfter(ms))
		require.NoError(t, live.Unlock(f.Ctx))
		require.Empty(t, rig.Keys(t, f.Admin[0]))
	})
}

func TestAWriterGetsThroughAStreamOfReaders(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		const hold = 200 * ms
		distant := func() *rig.Process { return f.Process().Delay(4 * ms) }
		processes, writer := []*rig.Process{distant(), distant()}, distant().NewMutex("job", redlock.WithMaxWait(ttl))
		var inside sync.RWMutex
		var reads atomic.Int64
		ctx, stop := context.WithCancel(f.Ctx)
		stream := f.Async(ctx, func(ctx context.Context) error {
			rig.Together(8, func(i int) {
				time.Sleep(time.Duration(i) * hold / 8) // so that some reader is always inside
				for m := processes[i%2].NewReadMutex("job"); m.Lock(ctx) == nil; reads.Add(1) {
					if assert.True(t, inside.TryRLock(), "a reader beside a writer") {
						time.Sleep(hold)
						inside.RUnlock()
					}
					assert.NoError(t, m.Unlock(ctx))
				}
			})
			return nil
		})
		defer func() { stop(); <-stream }()

		for range 3 {
			reads.Store(0)
			time.Sleep(4 * hold)
			require.Greater(t, reads.Load(), int64(8), "the readers are back")
			result := rig.Timed(f.Ctx, writer.Lock)
			require.NoError(t, result.Err)
			require.Less(t, result.Took, hold+50*ms, "one hold, and a few round trips")
			require.True(t, inside.TryLock(), "a writer beside a reader")
			time.Sleep(5 * ms)
			inside.Unlock()
			require.NoError(t, writer.Unlock(f.Ctx))
		}
	})
}

func TestWaitingReadersEnterTogether(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		const readers, roundTrip = 20, 100 * ms
		writer, p := f.Process().Lock("job"), f.Process(rig.NoPolling)
		var results []<-chan rig.Result
		for range readers {
			results = append(results, queueUp(f, p.NewReadMutex("job")))
		}
		p.Delay(roundTrip)
		require.NoError(t, writer.Unlock(f.Ctx))
		// One by one, each would take a round trip. Together they take a few, for new scripts and connections.
		time.Sleep(readers / 2 * roundTrip)
		for _, result := range results {
			requireIn(f, result)
		}
	})
}

func TestReadersAndWritersAreWokenInTurn(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		holder := f.Process().Lock("job")
		secondProcess, writerProcess := f.Process(rig.NoPolling), f.Process(rig.NoPolling)
		first := f.Process(rig.NoPolling).NewReadMutex("job")
		second, writer := secondProcess.NewReadMutex("job"), writerProcess.NewMutex("job")
		firstIn, secondIn, writerIn := queueUp(f, first), queueUp(f, second), queueUp(f, writer)
		lastWoken := f.StandIn("job", "last"+format.ReaderSuffix)
		f.RequireValue(format.WriterKey("job"), "") // there are no readers yet

		// The first reader wakes the second, and the writer, which then sets its key. Until it
		// has, it is out of the queue, and the second reader would wake the last ahead of it.
		resumeSecond, resumeWriter := secondProcess.Wires.Pause(t), writerProcess.Wires.Pause(t)
		require.NoError(t, holder.Unlock(f.Ctx))
		requireIn(f, firstIn)
		resumeWriter()
		require.NotEmpty(t, f.Values(format.WriterKey("job"))[0])
		resumeSecond()
		requireIn(f, secondIn)

		require.NoError(t, first.Unlock(f.Ctx))
		f.Settle()
		require.Empty(t, writerIn)
		require.NoError(t, second.Unlock(f.Ctx))
		requireIn(f, writerIn)
		require.Empty(t, lastWoken)
		require.NoError(t, writer.Unlock(f.Ctx))
		rig.Receive(t, lastWoken)
	})
}

func TestAWriterThatGivesUpLetsTheReadersBehindItIn(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		read(f, f.Redlock())
		writer := f.Async(f.Within(time.Second), f.Redlock(rig.NoPolling).NewMutex("job").Lock)
		time.Sleep(ms)
		rig.Timed(f.Ctx, f.Redlock(rig.NoPolling).NewReadMutex("job").Lock).Is(t, time.Second-ms)
		(<-writer).Is(t, time.Second, context.DeadlineExceeded, redlock.ErrTaken)
	})
}

func TestACrashedWritersKeyExpires(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		r := f.Redlock()
		read(f, r)
		crashing := f.Process()
		queueUp(f, crashing.NewMutex("job"))
		defer f.Nodes.Partition(crashing.Clients...)()
		const life = 2*250*ms + nodeTimeout // two polls, and a node timeout
		time.Sleep(life - 2*ms)
		rig.Only(t, r.NewReadMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
		time.Sleep(ms)
		read(f, r)
	})
}

func TestReadersThatWinAMinorityWakeNobody(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		writer := f.Process().Lock("job")
		f.Set("job", "", 2)
		messages := f.Admin[2].PSubscribe(f.Ctx, "*")
		defer messages.Close()
		woken := messages.Channel()
		var results []<-chan rig.Result
		for range 3 {
			results = append(results, queueUp(f, f.Redlock(rig.NoPolling).NewReadMutex("job")))
		}
		f.RequireValue("job", "", 2)
		require.Empty(t, woken)

		require.NoError(t, writer.Unlock(f.Ctx))
		time.Sleep(ms)
		for _, result := range results {
			requireIn(f, result)
		}
	})
}
