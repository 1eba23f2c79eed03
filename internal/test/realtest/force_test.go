package realtest

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

func TestForceUnlockFreesALockAtOnceAndWakesAWaiter(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(f *rig.Fleet){
		"held":           func(*rig.Fleet) {},
		"revoked":        func(f *rig.Fleet) { f.Run("set job " + revokedOfAlpha + " keepttl") },
		"partly revoked": func(f *rig.Fleet) { f.Run("set job "+revokedOfAlpha+" ex 90000", 0, 1); f.Set("job", "", 4) },
		"minimum hold":   func(f *rig.Fleet) { f.Run("set job " + minHoldOfAlpha + " keepttl") },
	} {
		t.Run(name, func(t *testing.T) {
			rig.Both(t, 5, func(t *testing.T, f *rig.Fleet) {
				m := f.LockEverywhere(f.Redlock(), "job", alpha, redlock.WithTTL(2*rig.Forever))
				waiter := f.Redlock(rig.NoPolling).NewMutex("job")
				next := locking(f, waiter)
				f.AwaitQueued("job", 1)
				prepare(f)

				require.NoError(t, f.Redlock().ForceUnlock(f.Ctx, "job"))
				require.NoError(t, rig.Receive(t, next).Err)
				f.Await("the old value is gone", func(c *redis.Client) bool { return format.Owner(c.Get(f.Ctx, "job").Val()) == "" })
				rig.Only(t, m.Extend(f.Ctx), redlock.ErrLost)
				require.NoError(t, waiter.Extend(f.Ctx))
			})
		})
	}
}

func TestForceUnlockSparesAHolderThatCameAfterItsRead(t *testing.T) {
	rig.Both(t, 3, func(t *testing.T, f *rig.Fleet) {
		r, operator := f.Redlock(alpha), f.ColdProcess()
		first := f.LockEverywhere(r, "job")
		paused, resume := context.WithCancel(f.Ctx)
		defer resume()
		hasRead, read := context.WithCancel(f.Ctx)
		beforeWrite(operator, first.Token(), func(redis.Cmder) error { read(); <-paused.Done(); return nil }, 0, 1, 2)
		result := f.Async(f.Ctx, func(ctx context.Context) error { return operator.ForceUnlock(ctx, "job") })
		rig.Receive(t, hasRead.Done())

		require.NoError(t, first.Unlock(f.Ctx))
		later := f.LockEverywhere(r, "job")
		resume()
		rig.Only(t, rig.Receive(t, result).Err, redlock.ErrNotHeld)
		require.NoError(t, later.Extend(f.Ctx))
	})
}

func TestRevokeAndForceUnlockWorkOnNodesThatAreOutOfMemory(t *testing.T) {
	f := rig.Real(t, 3)
	f.Age()
	r := f.Redlock()
	m := f.LockEverywhere(f.Redlock(), "job", alpha)
	f.Run("config set maxmemory 1")

	require.NoError(t, r.Revoke(f.Ctx, "job"))
	f.AwaitValue("job", revokedOfAlpha)
	rig.Only(t, m.Extend(f.Ctx), revoked...)
	require.NoError(t, r.ForceUnlock(f.Ctx, "job"))
	f.AwaitValue("job", "")
}

func TestARevokedLockIsHeldWithNoOwner(t *testing.T) {
	rig.Both(t, 3, func(t *testing.T, f *rig.Fleet) {
		r := f.Redlock()
		holder := func() []any {
			owner, held, err := r.Holder(f.Ctx, "job")
			return []any{owner, held, err}
		}
		f.LockEverywhere(r, "job", alpha)
		require.Equal(t, []any{"alpha", true, nil}, holder())
		require.NoError(t, r.Revoke(f.Ctx, "job"))
		require.Equal(t, []any{"", true, nil}, holder())
	})
}
