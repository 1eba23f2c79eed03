package realtest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

// election counts the leaders, and fails the test if there are two.
type election struct{ leaders, terms atomic.Int32 }

func (e *election) stand(ctx context.Context, f *rig.Fleet, m *redlock.Mutex) <-chan rig.Result {
	return f.Async(ctx, func(ctx context.Context) error {
		return m.Lead(ctx, func(ctx context.Context) error {
			assert.EqualValues(f.T, 1, e.leaders.Add(1), "two leaders at once")
			defer e.leaders.Add(-1)
			e.terms.Add(1)
			<-ctx.Done()
			return context.Cause(ctx)
		})
	})
}

func (e *election) awaitTerm(t *testing.T, term int32) {
	t.Helper()
	rig.Eventually(t, "the election is decided", func() bool { return e.leaders.Load() == 1 && e.terms.Load() == term })
}

func TestLeadKeepsOneLeaderThroughAnOutageOfAMinute(t *testing.T) {
	type outage struct{ begin, end func(*rig.Fleet, ...int) }
	rig.SimulateEach(t, 3, map[string]outage{
		"frozen":  {(*rig.Fleet).Freeze, (*rig.Fleet).Thaw},
		"crashed": {(*rig.Fleet).Kill, (*rig.Fleet).Restart},
	}, func(t *testing.T, f *rig.Fleet, o outage) {
		ctx, cancel := context.WithCancel(f.Ctx)
		defer cancel()
		var e election
		var results []<-chan rig.Result
		for range 3 {
			results = append(results, e.stand(ctx, f, f.Redlock().NewMutex("leader", redlock.WithMaxWait(time.Second))))
		}
		e.awaitTerm(t, 1)
		o.begin(f, 0, 1)
		time.Sleep(time.Minute)
		assert.Zero(t, e.leaders.Load())
		o.end(f, 0, 1)
		time.Sleep(30 * time.Second)
		e.awaitTerm(t, 2)
		cancel()
		for _, result := range results {
			assert.Equal(t, context.Canceled, rig.Receive(t, result).Err)
		}
		f.RequireValue("leader", "")
	})
}

func TestLeadLeadsForAWeek(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		const week = 7 * 24 * time.Hour
		ctx, cancel := context.WithTimeout(t.Context(), week)
		defer cancel()
		var e election
		limits := []redlock.MutexOption{redlock.WithTTL(30 * time.Minute), redlock.WithMaxExtensions(10), redlock.WithMaxWait(time.Second)}
		leader := e.stand(ctx, f, f.Redlock().NewMutex("leader", limits...))
		follower := f.Process(rig.NoPolling)
		following := e.stand(t.Context(), f, follower.NewMutex("leader", limits...))

		time.Sleep(week - time.Minute)
		e.awaitTerm(t, 1)
		(<-leader).Is(t, week, context.DeadlineExceeded)
		e.awaitTerm(t, 2)
		assert.Empty(t, follower.Events(redlock.EventNotAcquired), "it has stayed in the queue")
		require.NoError(t, follower.Close())
		rig.Only(t, (<-following).Err, redlock.ErrClosed)
	})
}

func TestARevokedLeaderStandsAgain(t *testing.T) {
	rig.Both(t, 3, func(t *testing.T, f *rig.Fleet) {
		ctx, cancel := context.WithCancel(f.Ctx)
		defer cancel()
		var e election
		r := f.Redlock()
		f.Warm(r)
		result := e.stand(ctx, f, r.NewMutex("leader", brief(4*time.Second)...))
		e.awaitTerm(t, 1)
		require.NoError(t, r.Revoke(f.Ctx, "leader"))
		e.awaitTerm(t, 2)
		cancel()
		rig.Only(t, rig.Receive(t, result).Err, context.Canceled)
	})
}

func TestWhatLeadReturns(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		p, own := f.Process(), errors.New("the leader's own")
		m := p.NewMutex("leader")
		for _, result := range []error{nil, own, redlock.ErrLost} {
			assert.Equal(t, result, m.Lead(f.Ctx, func(context.Context) error { return result }))
			f.RequireValue("leader", "")
		}
		assert.Panics(t, func() { _ = m.Lead(f.Ctx, func(context.Context) error { panic(own) }) })
		f.RequireValue("leader", "")

		err := m.Lead(f.Within(time.Second), func(ctx context.Context) error { <-ctx.Done(); return own })
		require.ErrorIs(t, err, own)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		var none context.Context
		rig.Only(t, m.Lead(none, rig.Work(0)), redlock.ErrInvalid)
		rig.Only(t, m.Lead(f.Ctx, nil), redlock.ErrInvalid)
		rig.Only(t, p.NewMutex("").Lead(f.Ctx, rig.Work(0)), redlock.ErrInvalid)
	})
}

func TestLeadGivesUpForACauseThatWaitingCannotCure(t *testing.T) {
	f := rig.Real(t, 3)
	r := f.Redlock()
	f.Warm(r)
	f.Run("acl setuser default -pexpire")
	err := r.NewMutex("leader", brief(3*time.Second)...).Lead(f.Ctx, rig.Work(rig.Forever))
	rig.Only(t, err, redlock.ErrLost) // it can lock, but never renew
	require.Regexp(t, `pexpire|can't run this command`, err.Error())

	f.Run("config set requirepass right")
	f.Kill(0)
	r, err = redlock.Open("redis://:wrong@"+f.Addrs()[1]+" redis://:wrong@"+f.Addrs()[2]+" "+f.Addrs()[0], rig.Unhurried()...)
	require.NoError(t, err)
	defer r.Close()
	require.ErrorContains(t, r.NewMutex("other").Lead(f.Ctx, rig.Work(0)), "WRONGPASS")
	require.NoError(t, f.Ctx.Err())
}
