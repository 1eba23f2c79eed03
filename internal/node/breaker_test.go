package node

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// history plays the ends of pipelines to a sender's circuit breaker, on a clock of its own.
type history struct {
	*sender
	now time.Time
}

// A server is up, slow (reported, but still sent requests) or down (sent only pings).
const up, slow, down = "up", "slow", "down"

func (h *history) state() string {
	switch {
	case h.down != nil:
		return down
	case h.reported:
		return slow
	}
	return up
}

func (h *history) wait(d time.Duration) { h.now = h.now.Add(d) }

func (h *history) start() *pipeline {
	p := &pipeline{start: h.now, timeout: time.Hour}
	h.pipelines = append(h.pipelines, p)
	return p
}

func (h *history) end(p *pipeline, err error) {
	h.remove(p)
	h.record(p, err, h.now)
}

// exchange is a pipeline that ends with err after d.
func (h *history) exchange(d time.Duration, err error) {
	p := h.start()
	h.wait(d)
	h.end(p, err)
}

// in returns a server that has just come into a state, and has nothing in flight.
func in(t *testing.T, state string) *history {
	h := &history{newNode(new(server), 0, timeout, func(error) {}).only, time.Unix(1e9, 0)}
	if state != up {
		h.exchange(0, errRefused)
	}
	if state == slow {
		h.exchange(2*timeout, nil)
	}
	require.Equal(t, state, h.state())
	return h
}

func TestEveryTransitionOfTheCircuitBreaker(t *testing.T) {
	breaks := func(n int, each time.Duration) func(*history) {
		return func(h *history) {
			for range n {
				h.exchange(each, io.EOF)
			}
		}
	}
	poolInUse := func(d time.Duration) func(*history) {
		return func(h *history) {
			for range d/connectionPause + 1 {
				h.exchange(connectionPause, redis.ErrPoolExhausted)
			}
		}
	}
	silence := func(d time.Duration) func(*history) {
		return func(h *history) {
			h.start()
			h.wait(d)
			h.checkPipelines(h.now)
		}
	}
	unchanged := [3]string{up, slow, down}
	for name, c := range map[string]struct {
		event func(*history)
		to    [3]string // from up, slow and down
	}{
		"an answer in time":   {func(h *history) { h.exchange(timeout, nil) }, [3]string{up, up, up}},
		"a late answer":       {func(h *history) { h.exchange(timeout+1, nil) }, [3]string{up, slow, slow}},
		"a refused dial":      {func(h *history) { h.exchange(0, errRefused) }, [3]string{down, down, down}},
		"a poolful of breaks": {breaks(maxBreaks, 0), unchanged},
		"one break more":      {breaks(maxBreaks+1, 0), [3]string{down, down, down}},
		"breaks that go on":   {breaks(2, maxBreakTime), [3]string{down, down, down}},
		"a busy pool":         {poolInUse(timeout/2 - connectionPause), unchanged},
		"a pool never free":   {poolInUse(timeout / 2), [3]string{down, down, down}},
		"a short silence":     {silence(timeout), unchanged},
		"a long silence":      {silence(timeout + 1), [3]string{slow, slow, down}},

		"breaks beside an older pipeline": {func(h *history) { h.start(); breaks(100, 0)(h) }, unchanged},
		"breaks after a busy pool":        {func(h *history) { poolInUse(2 * maxBreakTime)(h); breaks(maxBreaks, 0)(h) }, unchanged},
		"rare calls to a pool that is never free": {func(h *history) {
			for range 2 {
				h.wait(time.Hour)
				poolInUse(timeout / 4)(h)
			}
		}, [3]string{down, down, down}},
		"failures an hour apart": {func(h *history) {
			for _, err := range []error{io.EOF, io.EOF, redis.ErrPoolExhausted} {
				h.wait(time.Hour)
				h.exchange(0, err)
			}
		}, unchanged},
		"breaks that overlap": {func(h *history) {
			p := h.start()
			for range 2 {
				h.wait(maxBreakTime)
				next := h.start()
				h.end(p, io.EOF)
				p = next
			}
		}, [3]string{down, down, down}},
		"a pipeline fails after a newer one was answered": {func(h *history) {
			p := h.start()
			h.exchange(0, nil)
			h.end(p, errRefused)
		}, [3]string{up, up, up}},
	} {
		for i, from := range unchanged {
			t.Run(from+", "+name, func(t *testing.T) {
				h := in(t, from)
				c.event(h)
				require.Equal(t, c.to[i], h.state())
			})
		}
	}
}

func TestTheWaitForAConnectionIsHalfTheNodeTimeoutWithinLimits(t *testing.T) {
	for nodeTimeout, want := range map[time.Duration]time.Duration{
		50 * time.Millisecond: maxBreakTime, time.Second: 500 * time.Millisecond, time.Minute: maxFullTime,
	} {
		h := in(t, up)
		h.node.timeout = nodeTimeout
		h.exchange(connectionPause, redis.ErrPoolExhausted)
		start := h.now
		for h.state() == up && h.now.Sub(start) < time.Minute {
			h.exchange(connectionPause, redis.ErrPoolExhausted)
		}
		require.Equal(t, want, h.now.Sub(start), nodeTimeout)
	}
}

func TestATimeoutIsBlamedOnAFullPoolOnlyIfTheRequestMetIt(t *testing.T) {
	h := in(t, up)
	h.exchange(0, io.EOF)
	require.Equal(t, ErrTimeout, h.timeoutCause(h.now, timeout))
	h.exchange(0, redis.ErrPoolExhausted)
	require.Equal(t, redis.ErrPoolExhausted, h.timeoutCause(h.now, timeout))
	h.wait(timeout)
	require.Equal(t, ErrTimeout, h.timeoutCause(h.now, timeout))
}

func TestARequestWaitsOnlyForAServerThatIsNeededOrMayBeBack(t *testing.T) {
	h := in(t, down)
	h.pings = maxPings // so that none is sent
	h.ticking = true
	h.wait(staleAfter)
	require.Equal(t, errRefused, h.refusal(h.now, timeout, false))
	require.NoError(t, h.refusal(h.now, timeout, true))

	h.wait(1)
	h.start()
	require.NoError(t, h.refusal(h.now, timeout, false), "the failure is old")
	h.wait(timeout + 1)
	require.Equal(t, errRefused, h.refusal(h.now, timeout, false), "and now it is silent")
	require.NoError(t, h.refusal(h.now, timeout, true))
}

func TestAServerGetsNoMorePipelinesThanItHasConnections(t *testing.T) {
	for _, cause := range []error{io.EOF, redis.ErrPoolExhausted, replyError("ERR max number of clients reached")} {
		h := in(t, up)
		h.unsent = make([]*request, 1)
		first, _ := h.start(), h.start()
		h.exchange(0, cause)
		require.False(t, h.canSend(), cause)
		h.end(first, nil)
		require.True(t, h.canSend(), cause)
	}
}

// Each case lasts for ten seconds, with a request every 10 ms.
func TestHowOftenAServerIsPinged(t *testing.T) {
	for name, c := range map[string]struct {
		roundTrip time.Duration
		err       error
		needed    bool
		want      int
	}{
		"it works":               {time.Millisecond, nil, false, 0},
		"it is down":             {time.Millisecond, errRefused, false, 10 * int(time.Second/pingGap)},
		"it is down, and needed": {time.Millisecond, errRefused, true, 1000},
		"it hangs":               {time.Minute, nil, false, maxPings},
		"it hangs, and needed":   {time.Minute, nil, true, maxPings},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, g *Group, s *server) {
				s.set(c.roundTrip, c.err)
				for range 1000 {
					op, _ := echo("key", "text")
					newRound(g, op, ask).sendTo(0, &request{}, c.needed, time.Now())
					time.Sleep(10 * time.Millisecond)
				}
				synctest.Wait()
				require.InEpsilon(t, c.want+1, s.pings.Load()+1, 0.02)
			})
		})
	}
}

func TestALargePipelineOnAFastLinkIsResentAfterANodeTimeout(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		s.set(time.Minute, nil)
		g.nodes[0].only.called = true // so that the requests share a pipeline
		for range 100 {
			send(g, "key", "text", func(op *Op) { op.Deadline = time.Now().Add(time.Minute) })
		}
		last := send(g, "key", "last", func(op *Op) { op.Deadline = time.Now().Add(2 * timeout) })
		go g.nodes[0].only.work()
		synctest.Wait()
		s.set(time.Millisecond, nil)
		time.Sleep(timeout + 4*tick)
		require.Len(t, last, 1)
	})
}
