package node

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// history plays events to a health, on a clock of its own.
type history struct {
	health
	now time.Time
}

func (h *history) wait(d time.Duration) {
	h.now = h.now.Add(d)
	h.advance(h.now)
}

func (h *history) send(probe bool) *pipeline {
	p := &pipeline{probe: probe, timeout: timeout, requests: make([]*request, 1)}
	h.sent(p, h.now)
	return p
}

// exchange is a pipeline, or a probe if only those are sent, that ends with err after d.
func (h *history) exchange(d time.Duration, err error) {
	p := h.send(h.cause != nil)
	h.now = h.now.Add(d)
	h.returned(p, err, h.now)
}

// in returns a server that has just come into a state, and has nothing in flight.
func in(t *testing.T, s state) *history {
	h := &history{health{timeout: timeout, connections: maxConnections}, time.Unix(1e9, 0)}
	if s != healthy {
		h.exchange(0, errRefused)
	}
	switch s {
	case slow:
		h.exchange(2*timeout, nil)
	case stale:
		h.wait(staleAfter + 1)
	}
	require.Equal(t, s, h.state)
	return h
}

func TestEveryTransitionOfHealth(t *testing.T) {
	breaks := func(n int, each time.Duration) func(*history) {
		return func(h *history) {
			for range n {
				h.exchange(each, io.EOF)
			}
		}
	}
	poolInUse := func(d time.Duration) func(*history) {
		return func(h *history) {
			for range d/breakPause + 1 {
				h.exchange(breakPause, redis.ErrPoolExhausted)
			}
		}
	}
	for name, c := range map[string]struct {
		event func(*history)
		to    [4]state // from healthy, slow, failed and stale
	}{
		"an answer in time":   {func(h *history) { h.exchange(timeout, nil) }, [4]state{healthy, healthy, healthy, healthy}},
		"a late answer":       {func(h *history) { h.exchange(timeout+1, nil) }, [4]state{healthy, slow, slow, slow}},
		"a refused dial":      {func(h *history) { h.exchange(0, errRefused) }, [4]state{failed, failed, failed, failed}},
		"a poolful of breaks": {breaks(maxBreaks, 0), [4]state{healthy, slow, failed, failed}},
		"one break more":      {breaks(maxBreaks+1, 0), [4]state{failed, failed, failed, failed}},
		"breaks that go on":   {breaks(2, maxBreakTime), [4]state{failed, failed, failed, failed}},
		"a busy pool":         {poolInUse(timeout/2 - breakPause), [4]state{healthy, slow, failed, failed}},
		"a pool never free":   {poolInUse(timeout / 2), [4]state{failed, failed, failed, failed}},
		"a short rest":        {func(h *history) { h.wait(staleAfter) }, [4]state{healthy, slow, failed, stale}},
		"a long rest":         {func(h *history) { h.wait(time.Hour) }, [4]state{healthy, slow, stale, stale}},
		"a short silence":     {func(h *history) { h.send(true); h.wait(timeout) }, [4]state{healthy, slow, failed, stale}},
		"a long silence":      {func(h *history) { h.send(true); h.wait(timeout + 1) }, [4]state{slow, slow, failed, stale}},
		"breaks beside another pipeline": {
			func(h *history) { h.send(false); breaks(100, 0)(h) }, [4]state{healthy, slow, failed, failed},
		},
		"breaks after a busy pool": {
			func(h *history) { poolInUse(2 * maxBreakTime)(h); breaks(maxBreaks, 0)(h) }, [4]state{healthy, slow, failed, failed},
		},
		"rare calls to a pool that is never free": {func(h *history) {
			for range 2 {
				h.wait(time.Hour)
				poolInUse(timeout / 4)(h)
			}
		}, [4]state{failed, failed, failed, failed}},
		"failures an hour apart": {func(h *history) {
			for _, err := range []error{io.EOF, io.EOF, redis.ErrPoolExhausted} {
				h.wait(time.Hour)
				h.exchange(0, err)
			}
		}, [4]state{healthy, slow, failed, failed}},
		"breaks that overlap": {func(h *history) {
			p := h.send(false)
			for range 2 {
				h.wait(maxBreakTime)
				next := h.send(false)
				h.returned(p, io.EOF, h.now)
				p = next
			}
		}, [4]state{failed, failed, failed, failed}},
		"an overtaken pipeline fails": {func(h *history) {
			p := h.send(false)
			h.exchange(0, nil)
			h.returned(p, errRefused, h.now)
		}, [4]state{healthy, healthy, healthy, healthy}},
	} {
		for from, want := range c.to {
			t.Run(state(from).String()+", "+name, func(t *testing.T) {
				h := in(t, state(from))
				c.event(h)
				require.Equal(t, want.String(), h.state.String())
				require.Equal(t, want == failed || want == stale, h.cause != nil)
			})
		}
	}
}

func TestTheWaitForAConnectionIsHalfTheNodeTimeoutWithinLimits(t *testing.T) {
	for nodeTimeout, want := range map[time.Duration]time.Duration{
		50 * time.Millisecond: maxBreakTime, time.Second: 500 * time.Millisecond, time.Minute: maxFullTime,
	} {
		h := in(t, healthy)
		h.timeout = nodeTimeout
		h.exchange(breakPause, redis.ErrPoolExhausted)
		start := h.now
		for h.state == healthy && h.now.Sub(start) < time.Minute {
			h.exchange(breakPause, redis.ErrPoolExhausted)
		}
		require.Equal(t, want, h.now.Sub(start), nodeTimeout)
	}
}

func TestATimeoutIsBlamedOnAFullPoolOnlyIfTheRequestMetIt(t *testing.T) {
	h := in(t, healthy)
	h.exchange(0, io.EOF)
	require.Equal(t, ErrTimeout, h.unanswered(h.now, timeout))
	h.exchange(0, redis.ErrPoolExhausted)
	require.Equal(t, redis.ErrPoolExhausted, h.unanswered(h.now, timeout))
	h.wait(timeout)
	require.Equal(t, ErrTimeout, h.unanswered(h.now, timeout))
}

func TestARequestWaitsOnlyForAServerThatIsNeededOrMayBeBack(t *testing.T) {
	for s, want := range map[state]bool{slow: false, failed: false, stale: true} {
		h := in(t, s)
		h.send(true)
		require.Equal(t, want, h.waits(wanted, h.now, timeout), s)
		h.wait(timeout + 1)
		require.False(t, h.waits(wanted, h.now, timeout), s)
		require.True(t, h.waits(needed, h.now, timeout), s)
	}
}

func TestWhenAProbeIsDue(t *testing.T) {
	const never = time.Hour
	for name, c := range map[string]struct {
		from  state
		event func(*history)
		after [4]time.Duration // if it is unwanted, owed, wanted and needed
	}{
		"nothing in flight": {healthy, func(*history) {}, [4]time.Duration{never, never, never, never}},
		"a pipeline hangs": {
			healthy, func(h *history) { h.exchange(time.Millisecond, nil); h.send(false) },
			[4]time.Duration{timeout + 1, timeout + 1, 2*time.Millisecond + 1, 2*time.Millisecond + 1},
		},
		"a late answer was the last": {
			slow, func(h *history) { h.probedAt = h.now }, [4]time.Duration{never, never, probeGap, 0},
		},
		"a probe has failed": {failed, func(h *history) { h.exchange(0, io.EOF) }, [4]time.Duration{never, probeGap, probeGap, 0}},
		"a minute of refused dials": {
			failed, func(h *history) { h.wait(time.Minute); h.exchange(0, errRefused) }, [4]time.Duration{never, time.Minute / 2, probeGap, 0},
		},
		"a probe hangs": {failed, func(h *history) { h.send(true) }, [4]time.Duration{never, hungProbeGap, hungProbeGap, hungProbeGap}},
	} {
		h := in(t, c.from)
		c.event(h)
		for d, after := range c.after {
			require.False(t, after > 0 && h.probeDue(demand(d), h.now.Add(after-1)), "%s, demand %d", name, d)
			require.Equal(t, after != never, h.probeDue(demand(d), h.now.Add(after)), "%s, demand %d", name, d)
		}
	}
}

func TestAServerGetsNoMorePipelinesThanItHasConnections(t *testing.T) {
	for _, cause := range []error{io.EOF, redis.ErrPoolExhausted, replyError("ERR max number of clients reached")} {
		h := in(t, healthy)
		first, _ := h.send(false), h.send(false)
		h.exchange(0, cause)
		require.False(t, h.canSend(), cause)
		h.returned(first, nil, h.now)
		require.True(t, h.canSend(), cause)
	}
}

// shifting is a cluster client on which every key has the same master.
type shifting struct {
	*server
	master *redis.Client
}

func (c *shifting) MasterForKey(context.Context, string) (*redis.Client, error) { return c.master, nil }

func (c *shifting) ForEachMaster(context.Context, func(context.Context, *redis.Client) error) error {
	return nil
}

func TestShardsThatAClusterHasDroppedAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &shifting{server: new(server)}
		g, err := NewGroup(t.Context(), []redis.UniversalClient{c}, timeout, func(string, error) {})
		require.NoError(t, err)
		for range 20 { // each master dies, and the next takes over
			c.master = new(redis.Client)
			c.set(time.Millisecond, nil)
			time.Sleep(forgetAfter)
			require.NoError(t, (<-send(g, "key", "works")).Err)
			time.Sleep(time.Second)
			c.set(time.Millisecond, errRefused)
			require.Error(t, (<-send(g, "key", "fails")).Err)
			time.Sleep(time.Second)
		}
		require.Len(t, g.nodes[0].allShards(), 1)
	})
}
