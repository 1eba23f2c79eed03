package redlock

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/redlocktest"
)

// open returns a Redlock on which no lock expires and no node times out.
func open(t *testing.T, clients []*redis.Client, opts ...Option) *Redlock {
	t.Helper()
	r, err := New(clients, append([]Option{WithTTL(time.Hour), WithNodeTimeout(30 * time.Second)}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	return r
}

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
		_, err := New(clients)
		require.ErrorIs(t, err, ErrInvalid, cause)
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestBadOptionsAndNames(t *testing.T) {
	clients := redlocktest.New(t, 1).Clients()
	r, err := New(clients, WithKeyPrefix("app:"), WithRestartGuard(time.Minute))
	require.NoError(t, err)
	refused := func(cause string, errs ...error) {
		t.Helper()
		for _, err := range errs {
			require.ErrorIs(t, err, ErrInvalid, cause)
			require.ErrorContains(t, err, cause)
		}
	}
	for cause, opt := range map[string]MutexOption{
		"TTL 0s":             WithTTL(0),
		"TTL 500µs":          WithTTL(500 * time.Microsecond),
		"restart guard":      WithTTL(time.Hour),
		"node timeout 0s":    WithNodeTimeout(0),
		"node timeout 10s":   WithNodeTimeout(10 * time.Second),
		"drift factor NaN":   WithDriftFactor(math.NaN()),
		"drift factor -0.1":  WithDriftFactor(-0.1),
		"drift factor 1":     WithDriftFactor(1),
		"leaves no validity": WithDriftFactor(0.9999),
		"retry delay 0s":     WithRetryDelay(0, time.Second),
		"retry delay 2s":     WithRetryDelay(2*time.Second, time.Second),
		"-1 extensions":      WithMaxExtensions(-1),
		"minimum hold -1s":   WithMinHold(-time.Second),
		"minimum hold 11s":   WithMinHold(11 * time.Second),
		"owner label":        WithOwner(strings.Repeat("x", 257)),
		"option is nil":      nil,
	} {
		_, err := New(clients, WithRestartGuard(time.Minute), opt)
		m := r.NewMutex("job", opt)
		refused(cause, err, m.Lock(t.Context()), m.TryLock(t.Context()))
	}
	for cause, name := range map[string]string{
		"name is empty": "", "4096 bytes": strings.Repeat("x", 4093), `":redlock:"`: "redlock:x",
	} {
		_, err := r.Inspect(t.Context(), name)
		refused(cause, err, r.NewMutex(name).Lock(t.Context()))
	}
	_, err = New(clients, WithKeyPrefix("a:redlock:"))
	refused(`":redlock:"`, err)
	_, err = New(clients, WithRestartGuard(0))
	refused("restart guard", err)

	var none context.Context
	m := r.NewMutex("job")
	refused("context is nil", m.Lock(none), m.Extend(none), context.Cause(m.KeepAlive(none)))
	refused("function is nil", m.Do(t.Context(), nil))
	require.Zero(t, clients[0].DBSize(t.Context()).Val())
}

func TestDefaultNodeTimeout(t *testing.T) {
	r, err := New(redlocktest.New(t, 1).Clients())
	require.NoError(t, err)
	const ms = time.Millisecond
	for ttl, want := range map[time.Duration]time.Duration{
		10 * ms: 5 * ms, 200 * ms: 50 * ms, 10_000 * ms: 500 * ms, time.Hour: time.Second,
	} {
		require.Equal(t, want, r.NewMutex("job", WithTTL(ttl)).timeout)
	}
}

func TestTheLargestValuesDoNotOverflow(t *testing.T) {
	const most = math.MaxInt64
	r := open(t, redlocktest.New(t, 1).Clients(), WithTTL(most), WithRetryDelay(most, most), WithMaxExtensions(math.MaxInt))
	require.NoError(t, r.NewMutex("job").Do(t.Context(), func(ctx context.Context) error {
		waiting, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, r.NewMutex("job").Lock(waiting), context.DeadlineExceeded)
		return ctx.Err()
	}))
}

// callsOnAHold returns the errors of the calls that need the lock.
func callsOnAHold(ctx context.Context, m *Mutex) []error {
	_, err := m.Fence(ctx)
	return []error{err, m.Extend(ctx), context.Cause(m.KeepAlive(ctx))}
}

func TestAMutexPairsLockAndUnlock(t *testing.T) {
	ctx := t.Context()
	m := open(t, redlocktest.New(t, 3).Clients(), WithKeyPrefix("app:")).NewMutex("job")
	require.Equal(t, "job", m.Name())
	tokens := map[string]bool{"": true}
	for range 3 {
		require.Empty(t, m.Token())
		require.Zero(t, m.Until())
		for _, err := range append(callsOnAHold(ctx, m), m.Unlock(ctx)) {
			require.ErrorIs(t, err, ErrNotHeld)
		}
		require.NoError(t, m.Lock(ctx))
		require.NotContains(t, tokens, m.Token())
		tokens[m.Token()] = true
		require.ErrorIs(t, m.TryLock(ctx), ErrTaken)
		require.NoError(t, m.Unlock(ctx))
	}
}

func TestGoroutinesCanShareAMutex(t *testing.T) {
	m := open(t, redlocktest.New(t, 3).Clients()).NewMutex("job")
	count := 0
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() {
			assert.NoError(t, m.Do(t.Context(), func(ctx context.Context) error {
				n := count
				err := m.Extend(ctx)
				count = n + 1
				return err
			}))
		})
	}
	wg.Wait()
	require.Equal(t, 20, count)
}

func TestAnEndedContextSendsNothing(t *testing.T) {
	clients := redlocktest.New(t, 1).Clients()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, open(t, clients).NewMutex("job").Lock(ctx), context.Canceled)
	require.Zero(t, clients[0].DBSize(t.Context()).Val())
}

func TestAfterCloseOnlyUnlockWorks(t *testing.T) {
	ctx := t.Context()
	clients := redlocktest.New(t, 1).Clients()
	r := open(t, clients)
	m := r.NewMutex("job")
	require.NoError(t, m.Lock(ctx))
	require.NoError(t, r.Close())
	_, err := r.Inspect(ctx, "job")
	for _, err := range append(callsOnAHold(ctx, m), err, m.TryLock(ctx), r.NewMutex("other").Lock(ctx)) {
		require.ErrorIs(t, err, ErrClosed)
	}
	require.Equal(t, m.Token(), clients[0].Get(ctx, "job").Val())
	require.NoError(t, m.Unlock(ctx))
	require.Zero(t, clients[0].DBSize(ctx).Val())
}

func TestTheLimitOnExtensions(t *testing.T) {
	ctx := t.Context()
	nodes := redlocktest.New(t, 1)
	m := open(t, nodes.Clients(), WithMaxExtensions(2)).NewMutex("job")
	for range 2 { // each hold has its own count
		require.NoError(t, m.Lock(ctx))
		nodes.Node(0).Freeze()
		hurried, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		require.ErrorIs(t, m.Extend(hurried), context.DeadlineExceeded)
		cancel()
		nodes.Node(0).Thaw()

		require.NoError(t, errors.Join(m.Extend(ctx), m.Extend(ctx)))
		until := m.Until()
		require.ErrorIs(t, m.Extend(ctx), ErrExtendLimit)
		require.Equal(t, until, m.Until())
		require.NoError(t, m.Unlock(ctx))
	}
}

func TestDo(t *testing.T) {
	ctx := t.Context()
	clients := redlocktest.New(t, 1).Clients()
	r := open(t, clients)
	m := r.NewMutex("job")
	errWork := errors.New("work failed")

	require.Same(t, errWork, m.Do(ctx, func(context.Context) error { return errWork }))
	require.PanicsWithValue(t, "boom", func() { _ = m.Do(ctx, func(context.Context) error { panic("boom") }) })
	require.Zero(t, clients[0].DBSize(ctx).Val())

	err := m.Do(ctx, func(context.Context) error { return errors.Join(errWork, clients[0].Del(ctx, "job").Err()) })
	require.ErrorIs(t, err, errWork)
	require.ErrorIs(t, err, ErrLost)

	parent, cancel := context.WithCancelCause(ctx)
	require.NoError(t, m.Do(parent, func(job context.Context) error {
		cancel(ErrLost) // as an outer lock's context would
		<-job.Done()
		return nil
	}))

	limited := r.NewMutex("job", WithTTL(3*time.Second), WithNodeTimeout(time.Second), WithMaxExtensions(0))
	err = limited.Do(ctx, func(job context.Context) error {
		<-job.Done()
		return nil
	})
	require.ErrorIs(t, err, ErrExtendLimit)
	require.NotErrorIs(t, err, ErrLost)
}

func TestEvents(t *testing.T) {
	ctx := t.Context()
	clients := redlocktest.New(t, 1).Clients()
	var events []Event
	var m *Mutex
	m = open(t, clients, WithObserver(func(e Event) {
		m.Until() // would deadlock under the hold's lock
		events = append(events, e)
	})).NewMutex("job")

	require.NoError(t, errors.Join(m.Lock(ctx), m.Extend(ctx)))
	require.Error(t, m.TryLock(ctx))
	require.NoError(t, errors.Join(m.Unlock(ctx), m.Lock(ctx), clients[0].Del(ctx, "job").Err()))
	for _, err := range append(callsOnAHold(ctx, m), m.Unlock(ctx)) {
		require.ErrorIs(t, err, ErrLost)
	}

	var kinds []EventKind
	for _, e := range events {
		kinds = append(kinds, e.Kind)
		require.Equal(t, "job", e.Name)
	}
	require.Equal(t, []EventKind{EventAcquired, EventExtended, EventNotAcquired, EventReleased, EventAcquired, EventLost}, kinds)
	require.Equal(t, 1, events[0].Attempts)
	require.ErrorIs(t, events[2].Err, ErrTaken)
	require.Greater(t, events[3].Duration, events[1].Duration)
}

func TestAnEventLogsAsAGroup(t *testing.T) {
	var out bytes.Buffer
	slog.New(slog.NewJSONHandler(&out, nil)).Info("lock", "event",
		Event{Kind: EventNotAcquired, Name: "job", Duration: time.Second, Attempts: 2, Err: ErrTaken})
	require.Contains(t, out.String(),
		`"event":{"kind":"not_acquired","name":"job","duration":1000000000,"attempts":2,"error":"lock is taken"}`)
}

func TestTheReadmesSnippetsAreCompiledExamples(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	examples, err := os.ReadFile("example_test.go")
	require.NoError(t, err)
	flat := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	snippets := strings.Split(string(readme), "```go")[1:]
	require.NotEmpty(t, snippets)
	for _, snippet := range snippets {
		code, _, _ := strings.Cut(snippet, "```")
		require.Contains(t, flat(string(examples)), flat(code))
	}
}
