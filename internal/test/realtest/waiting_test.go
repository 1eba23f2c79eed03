package realtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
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

// A waiter that does not poll sends a SET at first, and one more once it has
// subscribed. Each is repeated if it follows a script that the node lacked.
const setsPerWaiter = 4

// pass locks and unlocks "job" in the background.
func pass(f *rig.Fleet, r *redlock.Redlock) <-chan rig.Result {
	return f.Async(f.Ctx, func(ctx context.Context) error { return r.NewMutex("job").Do(ctx, rig.Work(0)) })
}

func TestWaitersAreWokenInTurn(t *testing.T) {
	f := rig.Real(t, 1) // with several, a wake-up can beat the release to a majority
	holder := f.LockEverywhere(f.Redlock(), "job")
	order := make(chan int, 6)
	for i := range cap(order) {
		m := f.Redlock(rig.NoPolling).NewMutex("job")
		go func() {
			assert.NoError(t, m.Do(f.Ctx, func(context.Context) error {
				order <- i
				return nil
			}))
		}()
		f.AwaitQueued("job", i+1)
	}
	require.Positive(t, f.Admin[0].PTTL(f.Ctx, format.QueueKey("job")).Val())
	time.Sleep(200 * time.Millisecond) // a new subscriber makes one more attempt
	require.NoError(t, holder.Unlock(f.Ctx))
	for i := range cap(order) {
		require.Equal(t, i, rig.Receive(t, order))
	}
	f.AwaitEmpty()
}

// contend has each caller of each Redlock take the lock over and over, until all
// together have had it total times. It returns each caller's count.
func contend(f *rig.Fleet, rs []*redlock.Redlock, callers, total int, hold time.Duration) []int {
	counts := make([]int, len(rs)*callers)
	var critical rig.Section
	var done atomic.Int64
	var wg sync.WaitGroup
	for i := range counts {
		wg.Go(func() {
			m := rs[i%len(rs)].NewMutex("job")
			for done.Load() < int64(total) && assert.NoError(f.T, m.Lock(f.Ctx)) {
				critical.Occupy(f.T, hold)
				counts[i]++
				done.Add(1)
				assert.NoError(f.T, m.Unlock(f.Ctx))
			}
		})
	}
	wg.Wait()
	return counts
}

func TestContendersShareTheLock(t *testing.T) {
	f := rig.Real(t, 5)
	rs := []*redlock.Redlock{f.Redlock(), f.Redlock(), f.Redlock(), f.Redlock()}
	for _, n := range contend(f, rs, 3, 12*30, 2*time.Millisecond) {
		require.GreaterOrEqual(t, n, 15)
	}
	f.AwaitEmpty()
}

func TestAReleaseBeforeTheSubscription(t *testing.T) {
	f := rig.Real(t, 5)
	holder := f.LockEverywhere(f.Redlock(), "job")
	// Each client has one connection for its pipelines. The next is held up.
	dial := make(chan struct{})
	var clients []*redis.Client
	for _, s := range f.Servers {
		var dials atomic.Int32
		clients = append(clients, redis.NewClient(&redis.Options{
			Addr: s.Addr, DialTimeout: rig.Forever,
			Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
				if dials.Add(1) > 1 {
					<-dial
				}
				return new(net.Dialer).DialContext(ctx, network, addr)
			},
		}))
	}
	r := rig.Open(t, clients, rig.Unhurried(rig.NoPolling, redlock.WithoutRestartGuard())...) // whose questions would dial too
	_, err := r.Inspect(f.Ctx, "job")
	require.NoError(t, err)
	waiter := pass(f, r)
	f.Await("the waiter is queued", func(c *redis.Client) bool { return c.Exists(f.Ctx, format.QueueKey("job")).Val() == 1 })
	require.NoError(t, holder.Unlock(f.Ctx))
	f.AwaitValue("job", "")
	close(dial)
	require.NoError(t, rig.Receive(t, waiter).Err)
}

func TestEveryMessageIsLost(t *testing.T) {
	f := rig.Real(t, 5)
	f.LockEverywhere(f.Redlock(), "job")
	waiter := pass(f, f.Redlock())
	f.AwaitQueued("job", 1)
	f.Run("del job") // as an expiry or another library would
	require.NoError(t, rig.Receive(t, waiter).Err)
}

func TestDeadWaitersAhead(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"killed", "frozen"} {
		t.Run(state, func(t *testing.T) {
			f := rig.Real(t, 5)
			holder := f.LockEverywhere(f.Redlock(), "job")
			var channels []string
			for i := range 50 {
				channels = append(channels, fmt.Sprint("waiter-", i))
				f.Run(fmt.Sprint("zadd ", format.QueueKey("job"), " ", i, " ", channels[i]))
			}
			delay, ahead := rig.NoPolling, 0
			if state == "frozen" {
				// Fifty of these delays would outlast the test's patience.
				delay, ahead = redlock.WithRetryDelay(time.Second, time.Second), 50
				for _, c := range f.Admin {
					defer c.Subscribe(f.Ctx, channels...).Close()
				}
			}
			waiter := pass(f, f.Redlock(delay))
			f.AwaitQueued("job", ahead+1)
			require.NoError(t, holder.Unlock(f.Ctx))
			require.NoError(t, rig.Receive(t, waiter).Err)
		})
	}
}

func TestAWakeUpThatFindsNobodyIsPassedOn(t *testing.T) {
	f := rig.Real(t, 5)
	holder := f.LockEverywhere(f.Redlock(), "job")
	ctx, cancel := context.WithCancel(f.Ctx)
	gone := f.Async(ctx, f.Redlock().NewMutex("job").Lock)
	f.AwaitQueued("job", 1)
	channel := f.Admin[0].ZRange(f.Ctx, format.QueueKey("job"), 0, 0).Val()[0]
	cancel()
	rig.Only(t, rig.Receive(t, gone).Err, context.Canceled, redlock.ErrTaken)
	f.AwaitQueued("job", 0)

	f.Run("zadd " + format.QueueKey("job") + " 1 " + channel) // as if its goodbye had been lost
	waiter := pass(f, f.Redlock(rig.NoPolling))
	f.AwaitQueued("job", 2)
	require.NoError(t, holder.Unlock(f.Ctx))
	require.NoError(t, rig.Receive(t, waiter).Err)
}

func TestACutOffWaiterStaysOutOfTheWay(t *testing.T) {
	f := rig.Real(t, 5)
	f.Age() // a node that the first Redlock cannot reach is no founder
	f.Kill(0)
	var log rig.EventLog
	cutOff := f.ColdProcess(redlock.WithObserver(log.Add), redlock.WithRetryDelay(time.Millisecond, time.Millisecond)).Reach(1, 2).Redlock
	ctx, cancel := context.WithCancel(f.Ctx)
	stuck := f.Async(ctx, cutOff.NewMutex("job").Lock)
	log.AwaitDown(t, 3)

	f.Run("config resetstat", 1)
	f.Await("it goes on trying", func(c *redis.Client) bool { return f.Calls(c, "ping") > 5 }, 1)
	require.LessOrEqual(t, f.Calls(f.Admin[1], "set"), 1)
	require.Zero(t, f.Calls(f.Admin[1], "zadd"))

	counts := contend(f, []*redlock.Redlock{f.Redlock(), f.Redlock(), f.Redlock()}, 2, 60, time.Millisecond)
	require.NotContains(t, counts, 0)
	cancel()
	require.ErrorIs(t, rig.Receive(t, stuck).Err, redlock.ErrNoQuorum)
}

func TestAFrozenNodeDoesNotDelayAWaiter(t *testing.T) {
	f := rig.Real(t, 5)
	holder := f.LockEverywhere(unblinking(f), "job")
	f.Freeze(0)
	waiter := pass(f, unblinking(f, rig.NoPolling, redlock.WithNodeTimeout(time.Second)))
	f.AwaitQueued("job", 1, 1, 2, 3, 4)
	require.NoError(t, holder.Unlock(f.Ctx))
	require.NoError(t, rig.Receive(t, waiter).Err)
}

func TestAnAttemptOnOtherTermsIsNotTakenOver(t *testing.T) {
	f := rig.Real(t, 1)
	r := f.Redlock(rig.NoPolling)
	f.Freeze(0)
	ctx, cancel := context.WithCancel(f.Ctx)
	first := lockInLineWith(ctx, f, r.NewMutex("job", redlock.WithOwner("first")))
	next := r.NewMutex("job", redlock.WithOwner("second"))
	second := lockInLine(f, next)
	cancel()
	rig.Only(t, rig.Receive(t, first).Err, context.Canceled)
	f.Thaw(0)
	require.NoError(t, rig.Receive(t, second).Err)
	require.Contains(t, next.Token(), ":second")
	f.AwaitValue("job", next.Token())
}

func lockInLine(f *rig.Fleet, m *redlock.Mutex) <-chan rig.Result { return lockInLineWith(f.Ctx, f, m) }

// lockInLineWith calls Lock in the background, and returns once that blocks.
func lockInLineWith(ctx context.Context, f *rig.Fleet, m *redlock.Mutex) <-chan rig.Result {
	watched := &watchedContext{Context: ctx, blocked: make(chan struct{}, 1)}
	result := f.Async(watched, m.Lock)
	rig.Receive(f.T, watched.blocked)
	return result
}

type watchedContext struct {
	context.Context
	blocked chan struct{}
}

func (c *watchedContext) Done() <-chan struct{} {
	select {
	case c.blocked <- struct{}{}:
	default:
	}
	return c.Context.Done()
}

func TestNarrowACLs(t *testing.T) {
	t.Parallel()
	for name, rules := range map[string]string{
		"no channels":   "~* resetchannels +@all",
		"only locks:*":  "~locks:* resetchannels &locks:* +@all",
		"few commands":  "~locks:* resetchannels +set +get +del +pexpire +eval +evalsha",
		"no publishing": "~* allchannels +@all -publish",
	} {
		t.Run(name, func(t *testing.T) {
			f := rig.Real(t, 3)
			f.Run("acl setuser app on >secret " + rules)
			var rs []*redlock.Redlock
			for range 2 {
				var clients []*redis.Client
				for _, addr := range f.Addrs() {
					clients = append(clients, redis.NewClient(&redis.Options{Addr: addr, Username: "app", Password: "secret"}))
				}
				rs = append(rs, rig.Open(t, clients, rig.Unhurried(redlock.WithKeyPrefix("locks:"))...))
			}
			holder := f.Lock(rs[0], "job")
			waiters := []<-chan rig.Result{pass(f, rs[0]), pass(f, rs[1]), pass(f, rs[1])}
			f.Await("the waiters were refused", func(c *redis.Client) bool { return f.Calls(c, "set") >= 3 })
			require.NoError(t, errors.Join(holder.Extend(f.Ctx), holder.Unlock(f.Ctx)))
			for _, w := range waiters {
				require.NoError(t, rig.Receive(t, w).Err)
			}
			f.AwaitEmpty()
		})
	}
}

func TestReleasesWorkWhenMemoryIsFull(t *testing.T) {
	f := rig.Real(t, 5)
	holder := f.LockEverywhere(f.Redlock(), "job")
	waiter := pass(f, f.Redlock())
	f.AwaitQueued("job", 1)
	f.Run("config set maxmemory 1")
	require.NoError(t, holder.Extend(f.Ctx))
	require.NoError(t, holder.Unlock(f.Ctx))
	f.AwaitValue("job", "")
	f.Run("config set maxmemory 0")
	require.NoError(t, rig.Receive(t, waiter).Err)
}

func TestAnUncontendedLockIsOneSetAndNoSubscription(t *testing.T) {
	f := rig.Real(t, 5)
	r := f.Redlock()
	f.Warm(r)
	f.Run("config resetstat")
	f.Lock(r, "job")
	require.NoError(t, r.Close())
	for _, c := range f.Admin {
		require.Equal(t, 1, f.Calls(c, "set"))
		require.Zero(t, f.Calls(c, "eval")+f.Calls(c, "evalsha")+f.Calls(c, "subscribe"))
	}
}

func TestManyWaitersLoadRedisLikeOne(t *testing.T) {
	f := rig.Real(t, 3)
	r := f.Redlock(rig.NoPolling)
	ctx, cancel := context.WithCancel(f.Ctx)
	var results []<-chan rig.Result
	for _, name := range []string{"a", "b", "c"} {
		f.Run("set " + name + " other")
		for range 500 {
			results = append(results, lockInLineWith(ctx, f, r.NewMutex(name)))
		}
		f.AwaitQueued(name, 1)
	}
	for _, c := range f.Admin {
		require.LessOrEqual(t, f.Calls(c, "set"), 3*setsPerWaiter)
		require.Equal(t, 1, strings.Count(c.ClientList(f.Ctx).Val(), " sub=1 "))
	}
	cancel()
	for _, result := range results {
		require.ErrorIs(t, rig.Receive(t, result).Err, context.Canceled)
	}
	f.Run("del a b c")
	f.AwaitEmpty()
}
