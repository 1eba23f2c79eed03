package simtest

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/redlocktest"
)

func TestNewRefusesBadClients(t *testing.T) {
	addr := redlocktest.New(t, 1).Node(0).Addr()
	client := redis.NewClient(&redis.Options{Addr: addr})
	otherDB := redis.NewClient(&redis.Options{Addr: addr, DB: 1})
	url := redis.NewClient(&redis.Options{Addr: "redis://user:secret@" + addr})
	ring := redis.NewRing(&redis.RingOptions{})
	defer func() { require.NoError(t, errors.Join(client.Close(), otherDB.Close(), url.Close(), ring.Close())) }()
	type wrapper struct{ *redis.Client }

	for cause, clients := range map[string][]redis.UniversalClient{
		"got 0":           nil,
		"got 33":          make([]redis.UniversalClient, 33),
		"client 0 is nil": {nil},
		"client 1 is nil": {client, (*redis.Client)(nil)},
		"nil inside":      {wrapper{}},
		"0 is nil inside": {struct{ redis.UniversalClient }{}},
		"same client":     {client, client},
		"same address":    {client, wrapper{otherDB}},
		"Ring":            {ring},
		"ParseURL":        {url},
	} {
		_, err := redlock.New(clients)
		require.ErrorIs(t, err, redlock.ErrInvalid, cause)
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestBadOptionsAndNames(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		r, err := redlock.New(f.Admin, redlock.WithKeyPrefix("app:"), redlock.WithRestartGuard(time.Minute))
		require.NoError(t, err)
		refused := func(cause string, errs ...error) {
			t.Helper()
			for _, err := range errs {
				require.ErrorIs(t, err, redlock.ErrInvalid, cause)
				require.ErrorContains(t, err, cause)
			}
		}
		for cause, opt := range map[string]redlock.MutexOption{
			"TTL 0s":             redlock.WithTTL(0),
			"TTL 500µs":          redlock.WithTTL(500 * time.Microsecond),
			"restart guard":      redlock.WithTTL(time.Hour),
			"node timeout 0s":    redlock.WithNodeTimeout(0),
			"node timeout 10s":   redlock.WithNodeTimeout(10 * time.Second),
			"drift factor NaN":   redlock.WithDriftFactor(math.NaN()),
			"drift factor -0.1":  redlock.WithDriftFactor(-0.1),
			"drift factor 1":     redlock.WithDriftFactor(1),
			"leaves no validity": redlock.WithDriftFactor(0.9999),
			"retry delay 0s":     redlock.WithRetryDelay(0, time.Second),
			"retry delay 2s":     redlock.WithRetryDelay(2*time.Second, time.Second),
			"maximum wait 0s":    redlock.WithMaxWait(0),
			"maximum wait -1s":   redlock.WithMaxWait(-time.Second),
			"-1 extensions":      redlock.WithMaxExtensions(-1),
			"minimum hold -1s":   redlock.WithMinHold(-time.Second),
			"owner label":        redlock.WithOwner(strings.Repeat("x", 257)),
			"option is nil":      nil,
		} {
			_, err := redlock.New(f.Admin, redlock.WithRestartGuard(time.Minute), opt)
			m := r.NewMutex("job", opt)
			refused(cause, err, m.Lock(f.Ctx), m.TryLock(f.Ctx))
		}
		for cause, name := range map[string]string{
			"name is empty": "", "4096 bytes": strings.Repeat("x", 4093), `":redlock:"`: "redlock:x",
		} {
			_, err := r.Inspect(f.Ctx, name)
			_, _, holderErr := r.Holder(f.Ctx, name)
			refused(cause, err, holderErr, r.NewMutex(name).Lock(f.Ctx), r.NewMutex(name).TryDo(f.Ctx, rig.Work(0)))
		}
		_, err = redlock.New(f.Admin, redlock.WithKeyPrefix("a:redlock:"))
		refused(`":redlock:"`, err)
		_, err = redlock.New(f.Admin, redlock.WithRestartGuard(0))
		refused("restart guard", err)

		var none context.Context
		m := r.NewMutex("job", redlock.WithMaxWait(time.Second))
		_, _, err = r.Holder(none, "job")
		refused("context is nil", err, r.Ping(none), m.TryDo(none, rig.Work(0)), m.Lock(none), m.Extend(none), context.Cause(m.KeepAlive(none)))
		refused("function is nil", m.Do(f.Ctx, nil), m.TryDo(f.Ctx, nil))
		require.Zero(t, f.Admin[0].DBSize(f.Ctx).Val())
	})
}

func TestTheDefaultNodeTimeout(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		f.Freeze(0)
		for ttl, want := range map[time.Duration]time.Duration{10 * ms: 5 * ms, 200 * ms: 50 * ms, ttl: 500 * ms, time.Hour: time.Second} {
			m := f.ColdProcess().NewMutex("job", redlock.WithTTL(ttl))
			rig.Timed(f.Ctx, m.TryLock).Is(t, want*7/2, redlock.ErrNoQuorum) // the first has time to connect
			rig.Timed(f.Ctx, m.TryLock).Is(t, want, redlock.ErrNoQuorum)
		}
	})
}

func TestTheLargestValuesDoNotOverflow(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		const most = math.MaxInt64
		r := f.ColdProcess(redlock.WithTTL(most), redlock.WithRetryDelay(most, most), redlock.WithMaxExtensions(math.MaxInt))
		require.NoError(t, r.NewMutex("job").Do(f.Ctx, func(ctx context.Context) error {
			waiting, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			require.ErrorIs(t, r.NewMutex("job").Lock(waiting), context.DeadlineExceeded)
			return ctx.Err()
		}))
	})
}

// callsOnAHold returns the errors of the calls that need the lock.
func callsOnAHold(ctx context.Context, m *redlock.Mutex) []error {
	_, err := m.Fence(ctx)
	return []error{err, m.Extend(ctx), context.Cause(m.KeepAlive(ctx))}
}

func TestAMutexPairsLockAndUnlock(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		ctx := f.Ctx
		m := f.ColdProcess(redlock.WithKeyPrefix("app:")).NewMutex("job")
		require.Equal(t, "job", m.Name())
		tokens := map[string]bool{"": true}
		for range 3 {
			require.Empty(t, m.Token())
			require.Zero(t, m.Until())
			for _, err := range append(callsOnAHold(ctx, m), m.Unlock(ctx)) {
				require.ErrorIs(t, err, redlock.ErrNotHeld)
			}
			require.NoError(t, m.Lock(ctx))
			require.NotContains(t, tokens, m.Token())
			tokens[m.Token()] = true
			require.ErrorIs(t, m.TryLock(ctx), redlock.ErrTaken)
			require.NoError(t, m.Unlock(ctx))
		}
	})
}

func TestGoroutinesCanShareAMutex(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		m := f.ColdProcess().NewMutex("job")
		count := 0
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() {
				assert.NoError(t, m.Do(f.Ctx, func(ctx context.Context) error {
					n := count
					err := m.Extend(ctx)
					count = n + 1
					return err
				}))
			})
		}
		wg.Wait()
		require.Equal(t, 20, count)
	})
}

func TestAnEndedContextSendsNothing(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		ctx, cancel := context.WithCancel(f.Ctx)
		cancel()
		require.ErrorIs(t, f.ColdProcess().NewMutex("job").Lock(ctx), context.Canceled)
		require.Zero(t, f.Admin[0].DBSize(f.Ctx).Val())
	})
}

func TestAfterCloseOnlyUnlockWorks(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		ctx := f.Ctx
		r := f.ColdProcess()
		m := r.NewMutex("job")
		require.NoError(t, m.Lock(ctx))
		require.NoError(t, r.Close())
		_, err := r.Inspect(ctx, "job")
		_, _, holderErr := r.Holder(ctx, "job")
		for _, err := range append(callsOnAHold(ctx, m), err, holderErr, r.Ping(ctx), m.TryLock(ctx), r.NewMutex("other").Lock(ctx)) {
			require.ErrorIs(t, err, redlock.ErrClosed)
		}
		require.Equal(t, m.Token(), f.Admin[0].Get(ctx, "job").Val())
		require.NoError(t, m.Unlock(ctx))
		require.Empty(t, rig.Keys(t, f.Admin[0]))
	})
}

func TestTheLimitOnExtensions(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		ctx := f.Ctx
		m := f.ColdProcess(redlock.WithMaxExtensions(2)).NewMutex("job")
		for range 2 { // each hold has its own count
			require.NoError(t, m.Lock(ctx))
			f.Freeze(0)
			hurried, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
			require.ErrorIs(t, m.Extend(hurried), context.DeadlineExceeded)
			cancel()
			f.Thaw(0)

			require.NoError(t, errors.Join(m.Extend(ctx), m.Extend(ctx)))
			until := m.Until()
			require.ErrorIs(t, m.Extend(ctx), redlock.ErrExtendLimit)
			require.Equal(t, until, m.Until())
			require.NoError(t, m.Unlock(ctx))
		}
	})
}

func TestDo(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		ctx := f.Ctx
		r := f.ColdProcess()
		m := r.NewMutex("job")
		errWork := errors.New("work failed")

		require.Same(t, errWork, m.Do(ctx, func(context.Context) error { return errWork }))
		require.PanicsWithValue(t, "boom", func() { _ = m.Do(ctx, func(context.Context) error { panic("boom") }) })
		require.Empty(t, rig.Keys(t, f.Admin[0]))

		err := m.Do(ctx, func(context.Context) error { return errors.Join(errWork, f.Admin[0].Del(ctx, "job").Err()) })
		require.ErrorIs(t, err, errWork)
		require.ErrorIs(t, err, redlock.ErrLost)

		parent, cancel := context.WithCancelCause(ctx)
		require.NoError(t, m.Do(parent, func(job context.Context) error {
			cancel(redlock.ErrLost) // as an outer lock's context would
			<-job.Done()
			return nil
		}))

		limited := r.NewMutex("job", redlock.WithTTL(3*time.Second), redlock.WithNodeTimeout(time.Second), redlock.WithMaxExtensions(0))
		err = limited.Do(ctx, func(job context.Context) error {
			<-job.Done()
			return nil
		})
		require.ErrorIs(t, err, redlock.ErrExtendLimit)
		require.NotErrorIs(t, err, redlock.ErrLost)
	})
}

func TestEvents(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		ctx := f.Ctx
		var events []redlock.Event
		var m *redlock.Mutex
		m = f.ColdProcess(redlock.WithObserver(func(e redlock.Event) {
			m.Until() // would deadlock under the hold's lock
			events = append(events, e)
		})).Delay(10 * ms).NewMutex("job")

		require.NoError(t, errors.Join(m.Lock(ctx), m.Extend(ctx)))
		require.Error(t, m.TryLock(ctx))
		require.NoError(t, errors.Join(m.Unlock(ctx), m.Lock(ctx), f.Admin[0].Del(ctx, "job").Err()))
		for _, err := range append(callsOnAHold(ctx, m), m.Unlock(ctx)) {
			require.ErrorIs(t, err, redlock.ErrLost)
		}

		var kinds []redlock.EventKind
		for _, e := range events {
			kinds = append(kinds, e.Kind)
			require.Equal(t, "job", e.Name)
		}
		require.Equal(t, []redlock.EventKind{redlock.EventAcquired, redlock.EventExtended, redlock.EventNotAcquired, redlock.EventReleased, redlock.EventAcquired, redlock.EventLost}, kinds)
		require.Equal(t, 1, events[0].Attempts)
		require.ErrorIs(t, events[2].Err, redlock.ErrTaken)
		require.Greater(t, events[3].Duration, events[1].Duration)
	})
}

func TestAnEventLogsAsAGroup(t *testing.T) {
	var out bytes.Buffer
	slog.New(slog.NewJSONHandler(&out, nil)).Info("lock", "event",
		redlock.Event{Kind: redlock.EventNotAcquired, Name: "job", Duration: time.Second, Attempts: 2, Err: redlock.ErrTaken})
	require.Contains(t, out.String(),
		`"event":{"kind":"not_acquired","name":"job","duration":1000000000,"attempts":2,"error":"lock is taken"}`)
}

func TestTryDo(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		m, rival := f.Process().NewMutex("job"), f.Process().NewMutex("job")
		skipped := func(ctx context.Context) error {
			return rival.TryDo(ctx, func(context.Context) error { panic("it ran without the lock") })
		}
		errWork := errors.New("work failed")
		require.Same(t, errWork, m.TryDo(f.Ctx, func(ctx context.Context) error {
			require.NoError(t, rig.Work(2*ttl)(ctx))
			rig.Timed(f.Ctx, skipped).Is(t, 0, redlock.ErrTaken)
			return errWork
		}))
		f.RequireValue("job", "")

		rig.Only(t, m.TryDo(f.Ctx, func(ctx context.Context) error {
			time.Sleep(ms)
			f.Nodes.Expire("job")
			return rig.Work(ttl)(ctx)
		}), redlock.ErrLost)

		f.Freeze(0, 1)
		rig.Timed(f.Ctx, skipped).Is(t, afterPause, redlock.ErrNoQuorum)
	})
}
