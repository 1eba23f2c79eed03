package simtest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

func TestATickRunsThoughItsConnectionsAreColdOrForgotten(t *testing.T) {
	processes := map[string]func(*rig.Fleet) *rig.Process{
		"cold": func(f *rig.Fleet) *rig.Process { return f.ColdProcess().Delay(250 * ms) }, // a handshake takes over a node timeout
		"forgotten": func(f *rig.Fleet) *rig.Process {
			p := f.Process()
			fillPools(p)
			time.Sleep(time.Minute)
			p.Wires.Forget(false)
			return p
		},
	}
	rig.SimulateEach(t, 3, processes, func(t *testing.T, f *rig.Fleet, process func(*rig.Fleet) *rig.Process) {
		p := process(f)
		other := f.Async(f.Ctx, p.NewMutex("other").TryLock) // two jobs may have the same schedule
		require.NoError(t, p.NewMutex("job", redlock.WithMinHold(time.Minute)).TryDo(f.Ctx, rig.Work(0)))
		require.NoError(t, (<-other).Err)
		time.Sleep(ttl)
	})
}

func TestAHolderIsAnsweredThoughItsConnectionsWereForgottenDuringAStep(t *testing.T) {
	calls := map[string]func(redlock.Locker, context.Context) error{
		"Extend": redlock.Locker.Extend,
		"Fence": func(l redlock.Locker, ctx context.Context) error {
			_, err := l.Fence(ctx)
			return err
		},
	}
	rig.SimulateEach(t, 3, calls, func(t *testing.T, f *rig.Fleet, call func(redlock.Locker, context.Context) error) {
		p := f.Process()
		fillPools(p)
		for _, l := range []redlock.Locker{p.NewMutex("job"), p.NewMultiMutex([]string{"a", "b"})} {
			require.NoError(t, l.Lock(f.Ctx))
			time.Sleep(ttl / 2)
			p.Wires.Forget(false)
			require.NoError(t, call(l, f.Ctx))
			require.NoError(t, l.Unlock(f.Ctx))
		}
		time.Sleep(ttl)
	})
}

func TestExtendWaitsNoLongerThanTheValidityAfterAPause(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		m := f.Process().NewMutex("job")
		require.NoError(t, m.Lock(f.Ctx))
		time.Sleep(time.Second)
		f.Freeze()
		rig.Timed(f.Ctx, m.Extend).Is(t, afterPause, redlock.ErrNoQuorum)
		rig.Timed(f.Ctx, m.Extend).Is(t, nodeTimeout, redlock.ErrNoQuorum)
		time.Sleep(time.Until(m.Until()) - 2*nodeTimeout)
		rig.Timed(f.Ctx, m.Extend).Is(t, 2*nodeTimeout, redlock.ErrLost)
	})
}

// The attempt's key on the third node would keep a holder from moving there.
func TestAnAttemptDoesNotWaitLongerForTheGuardToJudgeANo(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		time.Sleep(2 * time.Minute) // the guard must read its records again
		f.Set("job", "other", 0, 1)
		p.Delay(10 * ms)
		time.AfterFunc(12*ms, func() { f.Freeze(0) }) // after its vote, and before its record is read
		f.Async(f.Ctx, p.NewMutex("job").TryLock)
		time.Sleep(100 * ms)
		require.NotEmpty(t, f.Values("job", 2)[0])
		time.Sleep(nodeTimeout)
		f.RequireValue("job", "", 2)
	})
}

func TestOnlyAMissingMajorityGetsMoreTimeAfterAPause(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		first, second := f.Process(), f.Process()
		time.Sleep(time.Minute)
		f.Freeze(0)
		began := time.Now()
		_, err := first.Inspect(f.Ctx, "job")
		require.NoError(t, err)
		require.Equal(t, nodeTimeout, time.Since(began))

		f.Freeze(1)
		rig.Timed(f.Ctx, second.NewMutex("job").TryLock).Is(t, afterPause, redlock.ErrNoQuorum)
		rig.Timed(f.Ctx, second.NewMutex("job").TryLock).Is(t, nodeTimeout, redlock.ErrNoQuorum)
	})
}

func TestALockOnAColdClientStillGivesUpAfterTenSeconds(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		f.Freeze()
		result := rig.Timed(f.Ctx, f.ColdProcess().NewMutex("job").Lock)
		rig.Only(t, result.Err, redlock.ErrNoQuorum)
		require.InDelta(t, 10*time.Second, result.Took, float64(nodeTimeout))
	})
}
