package realtest

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

// alias hides a client's address, as a second name for its server would.
type alias struct{ redis.UniversalClient }

// withTwins returns a Redlock of three nodes on two servers, of which the first has two addresses.
func withTwins(f *rig.Fleet, opts ...redlock.Option) *redlock.Redlock {
	clients := f.Clients()
	return rig.Open(f.T, []redis.UniversalClient{clients[0], alias{f.Clients()[0]}, clients[1]}, rig.Unhurried(opts...)...)
}

func TestAServerWithTwoAddressesHasOneVote(t *testing.T) {
	rig.Both(t, 2, func(t *testing.T, f *rig.Fleet) {
		r := withTwins(f)
		for range 50 { // the two answers come in either order, and the yes must count
			m := r.NewMutex("free")
			require.NoError(t, m.TryLock(f.Ctx))
			require.NoError(t, m.Extend(f.Ctx))
			require.NoError(t, m.Unlock(f.Ctx))
			f.Delivered(r, "free")
		}
		m, reader := f.Lock(r, "job"), r.NewReadMutex("read")
		require.NoError(t, reader.Lock(f.Ctx))

		f.Kill(1)
		_, fenceErr := m.Fence(f.Ctx)
		for _, err := range []error{m.Extend(f.Ctx), reader.Extend(f.Ctx), fenceErr, r.NewMutex("new").TryLock(f.Ctx)} {
			rig.Only(t, err, redlock.ErrNoQuorum)
		}
	})
}

func TestARestartedServerWithTwoAddressesRenewsWithOneVote(t *testing.T) {
	rig.Simulate(t, 2, func(t *testing.T, f *rig.Fleet) {
		m := f.Lock(withTwins(f), "job")
		f.Restart()
		f.Set("job", m.Token()) // as if they had saved it
		f.Kill(1)
		rig.Only(t, m.Extend(f.Ctx), redlock.ErrNoQuorum)
	})
}

// Without the guard no run ID is known, so the server accepts each proposal and then refuses it.
func TestFenceMakesOnlyAFewProposals(t *testing.T) {
	f := rig.Real(t, 2)
	m := f.LockEverywhere(withTwins(f, redlock.WithoutRestartGuard()), "job")
	f.Kill(1)
	_, err := m.Fence(f.Ctx)
	rig.Only(t, err, redlock.ErrNoQuorum)
	require.Less(t, f.Calls(f.Admin[0], "evalsha"), 20)
}
