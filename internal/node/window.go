package node

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/quorum"
)

const minWindow, maxWindow = 64, 4096

// window limits the attempts to lock that are under way at once. Under overload the rest wait
// here, before their clock starts, and not in the senders, where they would time out and hold up
// renewals and releases. A waiter's poll counts as an attempt.
//
// Its size adapts to how long attempts take. A fixed one would be too small for far nodes, or so
// large that the calls of a burst fail on a narrow link.
type window struct {
	free chan struct{} // has a value for each attempt that may begin now
	took atomic.Int64  // how long the latest attempt took

	mu   sync.Mutex
	size float64
}

func newWindow() *window {
	w := &window{free: make(chan struct{}, maxWindow), size: minWindow}
	w.admit(minWindow)
	return w
}

func (w *window) admit(attempts int) {
	for range attempts {
		w.free <- struct{}{}
	}
}

// enter waits until an attempt may begin, and reports whether it had to. ok is false if ctx or closed ends first.
//
// Under overload the caller that has waited longest is about to give up, and its attempt would be
// wasted. So one that has less time left than two attempts take goes to the back, once.
func (w *window) enter(ctx context.Context, closed <-chan struct{}) (waited, ok bool) {
	select {
	case <-w.free:
		return false, true
	default:
	}
	for deadline, mayGoBack := ctx.Deadline(); ; mayGoBack = false {
		select {
		case <-w.free:
		case <-ctx.Done():
			return true, false
		case <-closed:
			return true, false
		}
		if !mayGoBack || time.Until(deadline) >= 2*time.Duration(w.took.Load()) {
			return true, true
		}
		w.admit(1)
	}
}

// leave ends an attempt. One that took over half the node timeout narrows the window by one. A
// quicker one widens a full window by up to a quarter: gently, since the largest pipelines take
// far longer than the mean.
func (w *window) leave(took, timeout time.Duration) {
	w.took.Store(int64(took))
	w.mu.Lock()
	defer w.mu.Unlock()
	before := int(w.size)
	if took > timeout/2 {
		w.size = max(w.size-1, minWindow)
	} else if len(w.free) == 0 {
		w.size = min(w.size+(1-2*float64(took)/float64(timeout))/4, maxWindow)
	}
	w.admit(1 + int(w.size) - before)
}

var errNotAsked = errors.New("it was not asked, since too few others answer")

// Admit waits until an attempt or a poll for key may begin. If ok is true, the caller must call Finish.
//
// If no majority seems to be up, the nodes are pinged first, since an attempt's keys on a minority
// would block other clients. failedPing is that round if it found no majority, and nil if ctx
// ended or the Redlock closed.
func (g *Group) Admit(ctx context.Context, key string, timeout time.Duration) (failedPing *Round, ok bool) {
	// A longer timeout does not excuse a longer silence, or its rounds would fill the window all through an outage.
	// With a little less than the timeout, the callers behind an attempt that has just timed out see the outage too.
	silence := min(timeout, g.nodes[0].timeout) / 10 * 9
	for pinged := false; ctx.Err() == nil && g.ctx.Err() == nil; pinged = true {
		waited, ok := g.window.enter(ctx, g.ctx.Done())
		if !ok {
			break
		}
		if pinged && !waited || g.majorityUp(key, time.Now(), silence) {
			return nil, true
		}
		g.window.admit(1)
		ping := g.ping(key, timeout, quorum.Answer{Vote: quorum.Abstain, Err: errNotAsked})
		if ping.Wait(ctx) == quorum.NoQuorum {
			return ping, false
		}
	}
	return nil, false
}

// Finish admits the next attempt once r has its verdict, which may be after its caller has left.
func (g *Group) Finish(r *Round) {
	if r.Verdict() == quorum.Undecided && g.ctx.Err() == nil {
		go func() {
			r.Wait(context.Background())
			g.Finish(r)
		}()
		return
	}
	g.window.leave(time.Since(r.start), r.op.Timeout)
}
