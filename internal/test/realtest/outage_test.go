package realtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/testenv"
)

// unblinking returns a Redlock whose clients wait for a frozen node for ever, so
// that a call that waited for one would never return.
func unblinking(f *rig.Fleet, opts ...redlock.Option) *redlock.Redlock {
	var clients []*redis.Client
	for _, s := range f.Servers {
		clients = append(clients, redis.NewClient(&redis.Options{Addr: s.Addr, ReadTimeout: -1}))
	}
	return rig.Open(f.T, clients, rig.Unhurried(opts...)...)
}

func TestAMinorityDelaysNothing(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*rig.Fleet){
		"one frozen": func(f *rig.Fleet) { f.Freeze(0) },
		"two frozen": func(f *rig.Fleet) { f.Freeze(0, 3) },
		"two killed": func(f *rig.Fleet) { f.Kill(1, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			f := rig.Real(t, 5)
			rs := []*redlock.Redlock{f.Redlock(), unblinking(f)}
			f.Warm(rs[0])
			fault(f)
			for i, r := range rs {
				m := r.NewMutex(fmt.Sprint("job-", i))
				for range 50 {
					require.NoError(t, m.Lock(f.Ctx))
					require.NoError(t, m.Extend(f.Ctx))
					require.NoError(t, rig.Receive(t, f.Async(f.Ctx, m.Unlock)).Err)
				}
			}
		})
	}
}

func TestAFrozenMajorityIsNoQuorum(t *testing.T) {
	f := rig.Real(t, 5)
	for _, r := range []*redlock.Redlock{f.Redlock(), unblinking(f)} {
		f.Warm(r)
		f.Freeze(0, 1, 2)
		for range 3 { // before and after the nodes are known to be silent
			m := r.NewMutex("job", redlock.WithNodeTimeout(50*time.Millisecond))
			err := rig.Receive(t, f.Async(f.Ctx, m.TryLock)).Err
			rig.Only(t, err, redlock.ErrNoQuorum)
			require.ErrorContains(t, err, f.Servers[0].Addr+" failed: no answer within the node timeout")
		}
		f.Thaw(0, 1, 2)
	}
}

func TestLockOutlastsAShortOutage(t *testing.T) {
	f := rig.Real(t, 5)
	var log rig.EventLog
	r, links := f.Linked(redlock.WithObserver(log.Add))
	for _, l := range links {
		l.Cut()
	}
	result := f.Async(f.Ctx, r.NewMutex("job").Lock)
	log.AwaitDown(t, 5)
	for _, l := range links {
		l.Heal()
	}
	require.NoError(t, rig.Receive(t, result).Err)
}

func TestLockGivesUpAtOnceOnWhatWaitingCannotCure(t *testing.T) {
	t.Parallel()
	for cause, fault := range map[string]func(*rig.Fleet, *redis.Client, int){
		"NOAUTH":           func(f *rig.Fleet, _ *redis.Client, i int) { f.Run("config set requirepass secret", i) },
		"NOPERM":           func(f *rig.Fleet, _ *redis.Client, i int) { f.Run("acl setuser default -set", i) },
		"client is closed": func(_ *rig.Fleet, c *redis.Client, _ int) { _ = c.Close() },
	} {
		t.Run(cause, func(t *testing.T) {
			f := rig.Real(t, 3)
			var log rig.EventLog
			clients := f.Clients()
			fault(f, clients[0], 0)
			fault(f, clients[2], 2)
			err := rig.Open(t, clients, rig.Unhurried(redlock.WithObserver(log.Add))...).NewMutex("job").Lock(f.Ctx)
			rig.Only(t, err, redlock.ErrNoQuorum)
			require.ErrorContains(t, err, cause)
			require.Equal(t, 1, log.Of(redlock.EventNotAcquired)[0].Attempts)
		})
	}
}

func TestErrorsHoldNoToken(t *testing.T) {
	f := rig.Real(t, 1, "--rename-command", "evalsha", "")
	m := f.Lock(f.Redlock(), "job")
	token := m.Token()
	for _, err := range []error{m.Extend(f.Ctx), m.Unlock(f.Ctx)} {
		require.ErrorContains(t, err, "unknown command")
		require.NotContains(t, err.Error(), token[:8])
	}
}

func TestLostReplies(t *testing.T) {
	f := rig.Real(t, 5)
	r, links := f.Linked()
	f.Warm(r)
	m := r.NewMutex("job")
	for i, call := range []func(context.Context) error{m.TryLock, m.Extend, m.Unlock} {
		for _, l := range links {
			l.LoseReply("job")
		}
		require.NoError(t, call(f.Ctx))
		for _, l := range links {
			rig.Eventually(t, "the reply is lost", func() bool { return l.Lost() == i+1 })
		}
		// Anything on this key comes back after the repeats.
		_, err := r.Inspect(f.Ctx, "job")
		require.NoError(t, err)
	}
	f.AwaitEmpty()
}

func TestAReleaseNeverOvertakesItsSet(t *testing.T) {
	f := rig.Real(t, 5)
	r, links := f.Linked()
	f.Warm(r)
	f.Run("config resetstat")
	links[0].Delay(500*time.Millisecond, 0)
	m := f.Lock(r, "job")
	time.Sleep(100 * time.Millisecond) // lets the SET enter the slow link
	links[0].Heal()
	require.NoError(t, m.Unlock(f.Ctx))
	f.Await("both ran", func(c *redis.Client) bool { return f.Calls(c, "set") > 0 && f.Calls(c, "evalsha") > 0 }, 0)
	require.Zero(t, f.Admin[0].Exists(f.Ctx, "job").Val(), "a stray key")
}

// The server runs the SET although go-redis has long closed its connection.
func TestNoStrayKeyAfterAThaw(t *testing.T) {
	f := rig.Real(t, 3)
	clients := testenv.NewClients(testenv.Addrs(f.Servers[1:]))
	hasty := redis.NewClient(&redis.Options{Addr: f.Servers[0].Addr, ReadTimeout: time.Second})
	var log rig.EventLog
	// The SET needs the idle connection, which the guard's questions could take first.
	r := rig.Open(t, append(clients, hasty), rig.Unhurried(redlock.WithObserver(log.Add), redlock.WithoutRestartGuard())...)
	rig.Eventually(t, "node 0 has an idle connection", func() bool {
		status, err := r.Inspect(f.Ctx, "job")
		return err == nil && status.Nodes[2].State == redlock.KeyFree
	})
	f.Freeze(0)
	require.NoError(t, f.Lock(r, "job").Unlock(f.Ctx))
	log.AwaitDown(t, 1)
	f.Thaw(0)
	f.Await("the SET ran", func(c *redis.Client) bool { return f.Calls(c, "set") > 0 }, 0)
	f.AwaitEmpty()
}

func TestTheFirstCallAfterAQuietSpell(t *testing.T) {
	t.Parallel()
	t.Run("the outage ended", func(t *testing.T) {
		f := rig.Real(t, 5)
		r := f.Redlock(redlock.WithoutRestartGuard()) // so that the nodes vote as soon as they are back
		f.Warm(r)
		f.Kill(0, 1, 2)
		rig.Only(t, r.NewMutex("job").TryLock(f.Ctx), redlock.ErrNoQuorum)
		f.Restart(0, 1, 2)
		require.NoError(t, r.NewMutex("job").TryLock(f.Ctx))
	})
	t.Run("idle connections were closed", func(t *testing.T) {
		f := rig.Real(t, 5)
		// go-redis cannot see that a wrapped connection is closed.
		var wrapped []*redis.Client
		for _, s := range f.Servers {
			wrapped = append(wrapped, redis.NewClient(&redis.Options{
				Addr: s.Addr,
				Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
					c, err := new(net.Dialer).DialContext(ctx, network, addr)
					return struct{ net.Conn }{c}, err
				},
			}))
		}
		for i, r := range []*redlock.Redlock{f.Redlock(), rig.Open(t, wrapped, rig.Unhurried()...)} {
			var wg sync.WaitGroup
			for j := range 100 { // fills the pools
				wg.Go(func() { assert.NoError(t, r.NewMutex(fmt.Sprint(i, "-", j)).TryLock(f.Ctx)) })
			}
			wg.Wait()
			f.Run("client kill type normal")
			require.NoError(t, r.NewMutex(fmt.Sprint("job-", i)).TryLock(f.Ctx))
		}
	})
}

func liveHeap() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestFrozenNodesCostABoundedAmount(t *testing.T) {
	f := rig.RealAlone(t, 5)
	var log rig.EventLog
	var pairs atomic.Int64
	r := f.Redlock(redlock.WithNodeTimeout(2*time.Second), redlock.WithObserver(func(e redlock.Event) {
		if e.Kind == redlock.EventNodeDown {
			log.Add(e)
		}
	}))
	f.Warm(r)
	goroutines := runtime.NumGoroutine()
	f.Freeze(0, 1)

	ctx, stop := context.WithCancel(f.Ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	for i := range 16 {
		wg.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				m := r.NewMutex(fmt.Sprint(i, "-", n%2*n)) // one hot name, and new ones
				if !assert.NoError(t, m.TryLock(f.Ctx)) || !assert.NoError(t, m.Unlock(f.Ctx)) {
					return
				}
				pairs.Add(1)
			}
		})
	}
	log.AwaitDown(t, 2)
	time.Sleep(2200 * time.Millisecond) // what was queued before that is dropped when overdue
	heap, from := liveHeap(), pairs.Load()
	rig.Eventually(t, "more calls are made", func() bool { return pairs.Load() > from+4000 })
	// Keeping these calls for the frozen nodes would take over 4 MB.
	require.Less(t, liveHeap()-heap, 2<<20)
	require.Less(t, runtime.NumGoroutine()-goroutines, 16+100)

	stop()
	wg.Wait()
	f.Thaw(0, 1)
	f.AwaitEmpty()
}

// libraryGoroutines returns the stacks of the goroutines that run the library's code.
func libraryGoroutines() (stacks []string) {
	buf := make([]byte, 16<<20)
	for stack := range strings.SplitSeq(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
		if strings.Contains(stack, "redlock/redlock") && !strings.Contains(stack, "internal/test/") {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

func awaitNoGoroutines(t *testing.T) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Empty(t, libraryGoroutines()) }, rig.Patience, 20*time.Millisecond)
}

func TestClose(t *testing.T) {
	f := rig.RealAlone(t, 5)
	r, links := f.Linked()
	f.Warm(r)
	held := f.LockEverywhere(r, "held")
	job := held.KeepAlive(f.Ctx)
	waiter := f.Async(f.Ctx, r.NewMutex("held").Lock)
	f.AwaitQueued("held", 1)
	links[0].Delay(100*time.Millisecond, 0)
	require.NoError(t, f.Lock(r, "released").Unlock(f.Ctx))

	require.NoError(t, r.Close())
	rig.Only(t, context.Cause(job), redlock.ErrClosed)
	rig.Only(t, rig.Receive(t, waiter).Err, redlock.ErrClosed)
	for _, c := range f.Admin {
		require.Equal(t, []string{"held"}, rig.Keys(t, c))
	}
	awaitNoGoroutines(t)

	require.NoError(t, held.Unlock(f.Ctx))
	f.AwaitEmpty()
	awaitNoGoroutines(t)
}

func TestAFrozenNodeDoesNotHoldUpClose(t *testing.T) {
	f := rig.RealAlone(t, 5)
	r := unblinking(f, redlock.WithNodeTimeout(time.Second))
	f.Warm(r) // a set is not new while a node is silent
	f.Freeze(0)
	f.Lock(r, "job")
	waiter := f.Async(f.Ctx, r.NewMutex("job").Lock)
	f.AwaitQueued("job", 1, 1, 2, 3, 4)
	require.NoError(t, rig.Receive(t, f.Async(f.Ctx, func(context.Context) error { return r.Close() })).Err)
	rig.Only(t, rig.Receive(t, waiter).Err, redlock.ErrClosed)
	f.Thaw(0)
	awaitNoGoroutines(t)
}

func TestCloseDeliversTheBacklogAfterAnOutage(t *testing.T) {
	f := rig.Real(t, 3)
	r, links := f.Linked()
	m := f.LockEverywhere(r, "job")
	for _, l := range links {
		l.Cut()
	}
	rig.Only(t, m.Unlock(f.Ctx), redlock.ErrNoQuorum)
	f.Run("config resetstat")
	for _, l := range links {
		l.Heal()
		l.Delay(50*time.Millisecond, 0)
	}
	// A ping from before the heal may still fail, and nothing is kept after Close.
	f.Await("a ping connects", func(c *redis.Client) bool { return f.Calls(c, "hello") > 0 })
	require.NoError(t, r.Close())
	left := 0
	for _, c := range f.Admin {
		left += len(rig.Keys(t, c))
	}
	require.Less(t, left, 2, "a majority is free")
}

func TestAnOutageIsNotTakenOnASharedMutex(t *testing.T) {
	f := rig.Real(t, 1)
	m := f.Redlock().NewMutex("job")
	f.Kill(0)
	lockInLine(f, m)
	rig.Eventually(t, "TryLock learns of the outage", func() bool { return errors.Is(m.TryLock(f.Ctx), redlock.ErrNoQuorum) })
}

func TestSlowNodesCountTowardsAnIncurableCause(t *testing.T) {
	f := rig.Real(t, 5)
	f.Run("acl setuser default -set", 1, 2, 3, 4)
	f.Run("config set maxmemory 1", 0)
	var log rig.EventLog
	r, links := f.Linked(redlock.WithObserver(log.Add), redlock.WithRetryDelay(time.Second, time.Second))
	links[3].Delay(20*time.Millisecond, 0)
	links[4].Delay(20*time.Millisecond, 0)
	rig.Only(t, r.NewMutex("job").Lock(f.Ctx), redlock.ErrNoQuorum)
	require.Less(t, log.Of(redlock.EventNotAcquired)[0].Attempts, 5)
}

func TestAReleaseOutlastsNodesThatRefuseWrites(t *testing.T) {
	f := rig.Real(t, 3)
	m := f.LockEverywhere(f.Redlock(), "job")
	f.Run("config set min-replicas-to-write 1", 0, 1)
	if f.Admin[0].Eval(f.Ctx, "return redis.call('del', KEYS[1])", []string{"other"}).Err() == nil {
		t.Skip("Redis 6.2 lets scripts write without enough replicas")
	}
	err := m.Unlock(f.Ctx)
	rig.Only(t, err, redlock.ErrNoQuorum)
	require.ErrorContains(t, err, "NOREPLICAS")
	f.Run("config set min-replicas-to-write 0")
	f.AwaitEmpty()
}

// The clients never time out, so only the library can notice the dead connections.
func TestAFirewallForgetsEveryConnection(t *testing.T) {
	f := rig.Real(t, 3)
	links, addrs := testenv.Links(t, f.Servers)
	var clients []*redis.Client
	for _, addr := range addrs {
		clients = append(clients, redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: -1}))
	}
	m := f.LockEverywhere(rig.Open(t, clients, rig.Unhurried()...), "job", redlock.WithNodeTimeout(300*time.Millisecond))
	for _, l := range links {
		l.Forget()
	}
	rig.Eventually(t, "Extend works again", func() bool { return m.Extend(f.Ctx) == nil })
}
