package realtest

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

// fillSlots gives the slots of "job" from first to last to somebody else.
func fillSlots(f *rig.Fleet, first, last int, nodes ...int) {
	f.T.Helper()
	var pairs []string
	for slot := first; slot <= last; slot++ {
		pairs = append(pairs, format.SlotKey("job", slot), "somebody")
	}
	for _, c := range f.On(nodes...) {
		require.NoError(f.T, c.MSet(f.Ctx, pairs).Err())
	}
}

func TestCallersThatComeAtOnceGetAllThePermits(t *testing.T) {
	f := rig.Real(t, 3)
	const permits = 40
	r := f.Redlock(rig.NoPolling)
	for _, lock := range []func(*redlock.Mutex, context.Context) error{(*redlock.Mutex).TryLock, (*redlock.Mutex).Lock} {
		results := map[*redlock.Mutex]<-chan rig.Result{}
		for range permits {
			m := r.NewPermit("job", permits)
			results[m] = f.Async(f.Ctx, func(ctx context.Context) error { return lock(m, ctx) })
		}
		for _, result := range results {
			require.NoError(t, rig.Receive(t, result).Err)
		}
		require.Empty(t, f.DrainPermits(r, "job", permits))
		for m := range results {
			require.NoError(t, m.Unlock(f.Ctx))
		}
	}
}

func TestPermitsAreNotCountedOnEachNode(t *testing.T) {
	f := rig.Real(t, 3)
	f.Age() // a node that the first Redlock cannot reach is no founder
	held(f, f.ColdProcess().Reach(0, 1).NewPermit("job", 2))
	held(f, f.ColdProcess().Reach(1, 2).NewPermit("job", 2))
	// Nodes 0 and 2 know of one holder each.
	require.Empty(t, f.DrainPermits(f.ColdProcess().Reach(0, 2).Redlock, "job", 2))
}

func TestTheLastFreeSlotIsFound(t *testing.T) {
	f := rig.Real(t, 3)
	const permits = 4096
	fillSlots(f, 0, permits-2)
	r := f.Redlock(rig.NoPolling)
	last := held(f, r.NewPermit("job", permits))
	f.AwaitValue(format.SlotKey("job", permits-1), last.Token())
	require.NoError(t, last.Unlock(f.Ctx))
	require.NoError(t, rig.Receive(t, locking(f, last)).Err)
}

func TestLostRacesForASlotAreRetriedButNotForEver(t *testing.T) {
	f := rig.Real(t, 1)
	var toLose atomic.Int32
	r := hooked(f, func(cmd redis.Cmder) {
		if cmd.Name() == "set" && toLose.Add(-1) >= 0 {
			assert.NoError(t, f.Admin[0].Do(f.Ctx, "set", cmd.Args()[1], "quicker").Err())
		}
	}, rig.NoPolling)
	for _, lock := range []func(*redlock.Mutex, context.Context) error{(*redlock.Mutex).TryLock, (*redlock.Mutex).Lock} {
		toLose.Store(8)
		require.NoError(t, rig.Receive(t, f.Async(f.Ctx, func(ctx context.Context) error { return lock(r.NewPermit("job", 200), ctx) })).Err)
	}
	toLose.Store(100)
	rig.Only(t, r.NewPermit("job", 200).TryLock(f.Ctx), redlock.ErrTaken)
}

func TestAPollLeavesOutGuardedNodes(t *testing.T) {
	f := rig.Real(t, 3)
	const permits = 1000
	f.Age()
	r, links := f.Linked()
	// Nodes 1 and 2 show every slot free, and answer first. But node 2 has no vote.
	f.Restart(2)
	fillSlots(f, 1, permits-1, 0)
	links[0].Delay(5*time.Millisecond, 0)
	f.AwaitValue(format.SlotKey("job", 0), held(f, r.NewPermit("job", permits)).Token(), 0, 1)
}

func TestASecondReleaseLeavesTheNumberOfPermits(t *testing.T) {
	f := rig.Real(t, 1)
	r, links := f.Linked()
	taken := f.DrainPermits(r, "job", 3)
	require.Len(t, taken, 3)
	require.NoError(t, taken[0].Unlock(f.Ctx))
	rig.Only(t, taken[0].Unlock(f.Ctx), redlock.ErrNotHeld)
	links[0].LoseReply(taken[1].Token())
	require.NoError(t, taken[1].Unlock(f.Ctx))
	require.Equal(t, 1, links[0].Lost())
	require.Len(t, f.DrainPermits(r, "job", 3), 2)
}

func TestTheLastFreePermitOfTheLargestSemaphoreIsFound(t *testing.T) {
	rig.Both(t, 1, func(t *testing.T, f *rig.Fleet) {
		const permits = 4096
		taken := map[string]string{}
		for slot := range permits {
			taken[format.SlotKey("job", slot)] = "taken"
		}
		require.NoError(t, f.Admin[0].MSet(f.Ctx, taken).Err())
		r := f.Redlock()
		for _, slot := range []int{511, 512, permits - 1} {
			f.Set(format.SlotKey("job", slot), "")
			m := r.NewPermit("job", permits)
			require.NoError(t, m.TryLock(f.Ctx))
			f.RequireValue(format.SlotKey("job", slot), m.Token())
		}
	})
}

func TestAWaiterThatNeverPollsGetsAPermitWhenAMinimumHoldEnds(t *testing.T) {
	f := rig.Real(t, 1)
	r := f.Redlock(rig.NoPolling)
	for _, minHold := range []time.Duration{rig.Forever, time.Second} {
		require.NoError(t, r.NewPermit("pool", 2, redlock.WithMinHold(minHold)).TryDo(f.Ctx, rig.Work(0)))
	}
	require.NoError(t, rig.Receive(t, locking(f, r.NewPermit("pool", 2))).Err)
}
