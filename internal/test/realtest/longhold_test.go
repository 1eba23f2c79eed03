package realtest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/testenv"
)

func TestExtendAfterExpiryFailsThoughTheKeysRemain(t *testing.T) {
	f := rig.Real(t, 5)
	m := f.Lock(f.Redlock(), "job", redlock.WithDriftFactor(1-1/(2*rig.Forever).Seconds())) // valid for 1 s
	time.Sleep(time.Until(m.Until()))
	rig.Only(t, m.Extend(f.Ctx), redlock.ErrLost)
	_, err := m.Fence(f.Ctx)
	rig.Only(t, err, redlock.ErrLost)
	rig.Only(t, m.Unlock(f.Ctx), redlock.ErrLost)
	f.AwaitEmpty()
}

func TestALostLockIsNeverRevived(t *testing.T) {
	f := rig.Real(t, 5)
	r := f.Redlock()
	m := f.LockEverywhere(r, "job")
	job := m.KeepAlive(f.Ctx)
	token := m.Token()
	f.Run("del job", 0, 1, 2)

	rig.Only(t, m.Extend(f.Ctx), redlock.ErrLost)
	rig.Only(t, context.Cause(job), redlock.ErrLost)
	require.True(t, m.Until().Before(time.Now()))
	status, err := r.Inspect(f.Ctx, "job") // comes after any repair
	require.NoError(t, err)
	for _, n := range status.Nodes[:3] {
		require.Equal(t, redlock.KeyFree, n.State)
	}

	f.Run("set job " + token)
	rig.Only(t, m.Extend(f.Ctx), redlock.ErrLost)
	rig.Only(t, m.Unlock(f.Ctx), redlock.ErrLost)
}

func TestOnlyTheTokenCanExtendOrRelease(t *testing.T) {
	f := rig.Real(t, 5)
	r := f.Redlock()
	for name, call := range map[string]func(*redlock.Mutex, context.Context) error{
		"extend": (*redlock.Mutex).Extend, "unlock": (*redlock.Mutex).Unlock,
	} {
		m := f.LockEverywhere(r, name)
		f.Run("set " + name + " successor")
		rig.Only(t, call(m, f.Ctx), redlock.ErrLost)
		status, err := r.Inspect(f.Ctx, name)
		require.NoError(t, err)
		for _, n := range status.Nodes {
			require.Equal(t, redlock.KeyNoExpiry, n.State)
		}
	}
}

func TestAHoldOnThreeSurvivesTheDeathOfOne(t *testing.T) {
	f := rig.Real(t, 5)
	m := f.LockEverywhere(f.Redlock(), "job")
	f.Run("del job", 3, 4)
	f.Kill(0)
	until := m.Until()
	rig.Only(t, m.Extend(f.Ctx), redlock.ErrNoQuorum)
	require.Equal(t, until, m.Until())
	require.NoError(t, m.Extend(f.Ctx))
	require.NoError(t, m.Unlock(f.Ctx))
}

func TestRepairReachesANodeThatAnswersAfterTheQuorum(t *testing.T) {
	f := rig.Real(t, 5)
	m := f.LockEverywhere(f.Redlock(), "job")
	f.Run("del job", 0)
	f.Freeze(0)
	require.NoError(t, m.Extend(f.Ctx))
	f.Thaw(0)
	f.AwaitValue("job", m.Token())
}

func TestUnlockRacesWithRenewalAndRepair(t *testing.T) {
	f := rig.RealAlone(t, 5)
	r, links := f.Linked()
	for _, l := range links {
		l.Delay(0, time.Millisecond)
	}
	for i := range 100 {
		name := fmt.Sprint("job-", i)
		m := f.LockEverywhere(r, name)
		job := m.KeepAlive(f.Ctx)
		f.Run("del "+name, i%5)
		extended := f.Async(f.Ctx, m.Extend)
		time.Sleep(time.Duration(i) * 40 * time.Microsecond)
		require.NoError(t, m.Unlock(f.Ctx))
		rig.Only(t, context.Cause(job), context.Canceled)
		if err := rig.Receive(t, extended).Err; err != nil {
			rig.Only(t, err, redlock.ErrNotHeld)
		}
	}
	awaitNoGoroutines(t)
	f.AwaitEmpty()
}

func TestManyLocksKeptAlive(t *testing.T) {
	f := rig.RealAlone(t, 3)
	r := f.Redlock(redlock.WithTTL(6*time.Second), redlock.WithNodeTimeout(3*time.Second))
	var wg sync.WaitGroup
	for i := range 1000 {
		wg.Go(func() {
			m := r.NewMutex(fmt.Sprint("job-", i))
			assert.NoError(t, m.Do(f.Ctx, func(ctx context.Context) error {
				for first := m.Until(); m.Until().Equal(first) && ctx.Err() == nil; {
					time.Sleep(200 * time.Millisecond)
				}
				return ctx.Err()
			}))
		})
	}
	wg.Wait()
	awaitNoGoroutines(t)
	f.AwaitEmpty()
}

// guarded are options for the restart guard with this TTL.
func guarded(ttl time.Duration) []redlock.Option {
	return []redlock.Option{redlock.WithRestartGuard(ttl), redlock.WithTTL(ttl), redlock.WithNodeTimeout(ttl * 9 / 10)}
}

func TestAGuardedNodeHasNoVoteButIsRepaired(t *testing.T) {
	f := rig.Real(t, 3)
	r, links := f.Linked(guarded(3900 * time.Millisecond)...)
	for _, s := range f.Servers { // their guards can end a second apart
		alone := rig.Open(t, testenv.NewClients([]string{s.Addr}), guarded(3900*time.Millisecond)...)
		require.NoError(t, f.Lock(alone, "ready").Unlock(f.Ctx))
	}
	f.Set("job", "other", 0) // so that it has never said yes to this hold
	m := f.Lock(r, "job")
	f.Delivered(r, "job")
	f.Restart(0)
	f.Await("the token is back", func(c *redis.Client) bool {
		require.NoError(t, m.Extend(f.Ctx))
		return c.Get(f.Ctx, "job").Val() == m.Token()
	}, 0)

	links[1].Cut()
	err := m.Extend(f.Ctx)
	rig.Only(t, err, redlock.ErrNoQuorum)
	require.ErrorContains(t, err, "restart guard")
	_, err = m.Fence(f.Ctx)
	rig.Only(t, err, redlock.ErrNoQuorum)
}

func TestTheGuardSaysWhenInfoIsDenied(t *testing.T) {
	f := rig.Real(t, 3)
	f.Run("acl setuser default -info")
	err := f.Redlock(guarded(rig.Forever)...).NewMutex("job").Lock(f.Ctx)
	rig.Only(t, err, redlock.ErrNoQuorum)
	require.ErrorContains(t, err, "cannot read its uptime with INFO")
	f.AwaitEmpty()
}

func fenceOf(f *rig.Fleet, m *redlock.Mutex) int64 {
	f.T.Helper()
	fence, err := m.Fence(f.Ctx)
	require.NoError(f.T, err)
	return fence
}

func TestAfterAClockJumpTheLaterHolderHasTheHigherFence(t *testing.T) {
	f := rig.Real(t, 5)
	f.Age() // a node that the first Redlock cannot reach is no founder
	ahead := time.Now().Add(time.Hour).UnixMicro()
	f.Run(fmt.Sprint("set job:redlock:fence{job} ", ahead), 0) // so that no clock explains the order
	first := f.Lock(f.ColdProcess().Reach(0, 1, 2).Redlock, "job")
	older := fenceOf(f, first)
	require.Greater(t, older, ahead)

	f.Run("pexpire job 1", 2)
	second := f.Lock(f.ColdProcess().Reach(2, 3, 4).Redlock, "job")
	require.True(t, time.Now().Before(first.Until()), "two holders")
	require.Greater(t, fenceOf(f, second), older)
}

func TestFenceIsOneScriptAndOnePerHold(t *testing.T) {
	f := rig.Real(t, 5)
	r := f.Redlock(noGuard) // whose scripts would count too
	m := f.LockEverywhere(r, "job")
	fence := fenceOf(f, m)
	require.Equal(t, fence, fenceOf(f, m))
	f.AwaitValue("job:redlock:fence{job}", fmt.Sprint(fence))
	for _, c := range f.Admin {
		require.Equal(t, 1, f.Calls(c, "eval"))
		require.InDelta(t, time.Hour, c.PTTL(f.Ctx, "job:redlock:fence{job}").Val(), float64(2*rig.Patience))
	}

	require.NoError(t, m.Unlock(f.Ctx))
	require.NoError(t, m.Lock(f.Ctx))
	fences := make(chan int64, 50)
	for range cap(fences) {
		go func() {
			n, err := m.Fence(f.Ctx)
			assert.NoError(t, err)
			fences <- n
		}()
	}
	for range cap(fences) {
		n := rig.Receive(t, fences)
		require.Greater(t, n, fence)
		require.Equal(t, fenceOf(f, m), n)
	}
}

func TestAFenceNeedsAMajority(t *testing.T) {
	f := rig.Real(t, 5)
	r, links := f.Linked()
	m := f.LockEverywhere(r, "job")
	for _, l := range links[:3] {
		l.Delay(100*time.Millisecond, 0) // the two that accept answer first
	}
	ahead := time.Now().Add(time.Hour).UnixMicro()
	f.Run(fmt.Sprint("set job:redlock:fence{job} ", ahead), 0, 1, 2)
	require.Greater(t, fenceOf(f, m), ahead)

	m = f.LockEverywhere(r, "other")
	f.Run("del other", 0, 1, 2)
	_, err := m.Fence(f.Ctx)
	rig.Only(t, err, redlock.ErrLost)
}

func TestACorruptFenceCounterIsAnError(t *testing.T) {
	f := rig.Real(t, 1)
	m := f.Lock(f.Redlock(), "job")
	for _, counter := range []string{"garbage", "9007199254740991", "nan"} {
		f.Run("set job:redlock:fence{job} " + counter)
		_, err := m.Fence(f.Ctx)
		require.ErrorContains(t, err, "fence counter is corrupt")
	}
}

func TestAMinimumHoldShortensTheKeysLife(t *testing.T) {
	f := rig.Real(t, 3)
	m := f.LockEverywhere(f.Redlock(redlock.WithMinHold(rig.Forever)), "cron")
	require.NoError(t, m.Unlock(f.Ctx))
	f.Await("the key ends with the minimum hold", func(c *redis.Client) bool {
		left := c.PTTL(f.Ctx, "cron").Val()
		return left > rig.Forever/2 && left <= rig.Forever+time.Millisecond
	})
}

func TestWithTheGuardAServerWithTwoAddressesVotesOnce(t *testing.T) {
	f := rig.Real(t, 2)
	links, addrs := testenv.Links(t, f.Servers)
	for _, addr := range addrs { // waits until the guard has ended, and loads the scripts
		require.NoError(t, f.Lock(rig.Open(t, testenv.NewClients([]string{addr}), guarded(1900*time.Millisecond)...), "ready").Unlock(f.Ctx))
	}
	f.Run("set job other", 1)
	twice := rig.Open(t, testenv.NewClients(append(addrs, f.Servers[0].Addr)), guarded(1900*time.Millisecond)...)
	rig.Only(t, twice.NewMutex("job").TryLock(f.Ctx), redlock.ErrTaken)

	// A command that is sent again does accept its own token.
	links[0].LoseReply("again")
	var log rig.EventLog
	alone := rig.Open(t, testenv.NewClients(addrs[:1]), append(guarded(1900*time.Millisecond), redlock.WithObserver(log.Add))...)
	require.NoError(t, alone.NewMutex("again").TryLock(f.Ctx))
	require.Equal(t, 1, links[0].Lost())
	require.Equal(t, 1, log.Of(redlock.EventAcquired)[0].Attempts)
}
