package simtest

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

func TestAReleaseIsRepeatedAfterAnErrorThatPasses(t *testing.T) {
	replies := make(map[string]string)
	for _, code := range []string{"NOREPLICAS", "READONLY", "TRYAGAIN", "MASTERDOWN", "MISCONF", "LOADING", "BUSY", "CLUSTERDOWN"} {
		replies[code] = code + " not now"
	}
	rig.SimulateEach(t, 3, replies, func(t *testing.T, f *rig.Fleet, reply string) {
		p := f.Process()
		m := p.Lock("job")
		token := m.Token()
		p.Wires[:2].Refuse(reply)
		rig.Timed(f.Ctx, m.Unlock).Is(t, 0, redlock.ErrNoQuorum)
		time.Sleep(time.Second)
		f.RequireValue("job", token, 0, 1)
		p.Wires.Intercept(nil)
		time.Sleep(400 * ms)
		f.RequireValue("job", "")
	})
}

func TestAReleaseIsRepeatedEverMoreRarelyAndForOneTTL(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		m := p.Lock("job")
		var tries atomic.Int64
		p.Wires.Intercept(func([]redis.Cmder) error {
			tries.Add(1)
			return rig.ReplyError("READONLY not now")
		})
		rig.Only(t, m.Unlock(f.Ctx), redlock.ErrNoQuorum)
		time.Sleep(ttl / 2)
		early := tries.Swap(0)
		time.Sleep(ttl / 2)
		late := tries.Swap(0)
		require.Positive(t, late)
		require.Less(t, late, early/3)
		time.Sleep(time.Minute)
		require.Zero(t, tries.Load())
	})
}

func TestReleasesForDeadNodesAreForgottenAfterATTL(t *testing.T) {
	rig.SimulateEach(t, 5, outages, func(t *testing.T, f *rig.Fleet, fail func(*rig.Fleet, ...int)) {
		p := f.Process()
		held := make([]*redlock.Mutex, 20)
		for i := range held {
			held[i] = p.Lock(name(i))
		}
		fail(f, 0, 1)
		rig.Together(len(held), func(i int) { assert.NoError(t, held[i].Unlock(f.Ctx)) })
		time.Sleep(ttl + time.Minute) // go-redis takes a while to give up on the last pings
		p.Wires.Sent()
		time.Sleep(time.Minute)
		f.Restart(0, 1)
		time.Sleep(time.Minute)
		require.Zero(t, p.Wires.Sent(), "the process is idle")
	})
}

// The long delay stands for the polls of a process that waits for thousands of names.
func TestAWaiterTriesAgainWhenACrashedHoldersKeyExpires(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		f.Process().Lock("job")
		m := f.Process(redlock.WithRetryDelay(7*time.Second, 7*time.Second)).NewMutex("job")
		rig.Timed(f.Ctx, m.Lock).Is(t, ttl+ms)
	})
}

// Neither polls. A near poll that fell between a release and the far SET, which arrives a
// round trip later, would take the far caller's turn.
func TestANearAndAFarProcessTakeTurns(t *testing.T) {
	nearCallers := map[string]int{"one near caller": 1, "two": 2}
	rig.SimulateEach(t, 3, nearCallers, func(t *testing.T, f *rig.Fleet, near int) {
		processes := []*rig.Process{f.Process(rig.NoPolling).Delay(ms / 10), f.Process(rig.NoPolling).Delay(10 * ms)}
		var critical rig.Section
		holds := make([]int, near+1) // the last caller is the far one
		ctx := f.Within(4 * time.Second)
		rig.Together(len(holds), func(i int) {
			for m := processes[i/near].NewMutex("job"); m.Lock(ctx) == nil; holds[i]++ {
				critical.Occupy(t, 200*ms)
				assert.NoError(t, m.Unlock(ctx))
			}
		})
		require.GreaterOrEqual(t, slices.Min(holds), 18/len(holds), "of %v", holds)
	})
}

func TestWithTheGuardARestartedNodeDoesNotDisownARelease(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		guarded, strict := f.Process().Lock("guarded"), f.Process(redlock.WithRestartGuard(ttl)).Lock("strict")
		plain := f.Process(redlock.WithoutRestartGuard()).Lock("plain")
		f.Restart(0, 1, 2)
		require.NoError(t, guarded.Unlock(f.Ctx))
		require.NoError(t, strict.Unlock(f.Ctx))
		rig.Only(t, plain.Unlock(f.Ctx), redlock.ErrLost)
	})
}

func TestWithTheGuardNodesThatStayedUpStillDisownARelease(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		m := f.Process(redlock.WithRestartGuard(ttl)).Lock("job")
		f.Set("job", "", 0, 1, 2)
		rig.Only(t, m.Unlock(context.Background()), redlock.ErrLost)
	})
}
