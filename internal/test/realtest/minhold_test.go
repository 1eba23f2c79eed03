package realtest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

// onTwoOfThree returns a hold with a minimum hold, whose token is on nodes 0 and 1. Node 0 is then cut off.
func onTwoOfThree(f *rig.Fleet) *redlock.Mutex {
	p := f.Process(alpha, redlock.WithMinHold(3*rig.Forever))
	f.Set("job", "other", 2)
	m := p.Lock("job")
	f.Delivered(p.Redlock, "job")
	p.Reach(1, 2)
	return m
}

func TestAMinimumHoldAlsoGoesToNodesThatHaveNoKey(t *testing.T) {
	rig.Both(t, 3, func(t *testing.T, f *rig.Fleet) {
		m := onTwoOfThree(f)
		f.Set("job", "", 2)
		require.NoError(t, m.Unlock(f.Ctx))
		f.RequireValue("job", minHoldOfAlpha, 1, 2)
		require.Greater(t, f.Admin[2].PTTL(f.Ctx, "job").Val(), 2*rig.Forever)

		f.Set("job", "", 0) // its token expires
		rig.Only(t, f.Redlock().NewMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
	})
}

func TestUnlockSaysThatNoMajorityHasTheMinimumHold(t *testing.T) {
	rig.Both(t, 3, func(t *testing.T, f *rig.Fleet) {
		rig.Only(t, onTwoOfThree(f).Unlock(f.Ctx), redlock.ErrNoQuorum)
		f.RequireValue("job", "other", 2)
	})
}

func TestAHoldThatHasExpiredLeavesNoMinimumHold(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		m := f.Lock(f.Redlock(), "job", redlock.WithMinHold(rig.Forever))
		require.NoError(t, rig.Work(rig.Patience)(f.Ctx))
		rig.Only(t, m.Unlock(f.Ctx), redlock.ErrLost)
		f.RequireValue("job", "")
	})
}
