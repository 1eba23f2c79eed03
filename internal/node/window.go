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

// Window limits the attempts to lock that are under way at once. Under overload the rest wait
// here, before their clock starts, and not in the senders, where they would time out and hold up
// renewals and releases.
//
// Polls have a second window, in which each counts as an attempt. If they shared the first, a free
// lock would wait for seconds behind those of thousands of waiters, or they behind a burst of callers.
// It narrows sooner than the first, or polls would fill a link so far that some attempts time out.
//
// Its size adapts to how long attempts take. A fixed one would be too small for far nodes, or so
// large that the calls of a burst fail on a narrow link.
type Window struct {
	group *Group
	slow  float64       // an attempt is slow if it takes over this share of the node timeout
	free  chan struct{} // has a value for each attempt that may begin now
	took  atomic.Int64  // how long the latest attempt took

	mu   sync.Mutex
	size float64
}

func newWindow(g *Group, slow float64) *Window {
	w := &Window{group: g, slow: slow, free: make(chan struct{}, maxWindow), size: minWindow}
	w.open(minWindow)
	return w
}

func (w *Window) open(attempts int) {
	for range attempts {
		w.free <- struct{}{}
	}
}

// enter waits until an attempt may begin, and reports whether it had to. ok is false if ctx or closed ends first.
//
// Under overload the caller that has waited longest is about to give up, and its attempt would be
// wasted. So one that has less time left than two attempts take goes to the back, once.
func (w *Window) enter(ctx context.Context, closed <-chan struct{}) (waited, ok bool) {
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
		w.open(1)
	}
}

// leave ends an attempt. A slow one narrows the window by one. A quicker one widens a full window
// by up to a quarter: gently, since the largest pipelines take far longer than the mean.
func (w *Window) leave(took, timeout time.Duration) {
	w.took.Store(int64(took))
	w.mu.Lock()
	defer w.mu.Unlock()
	before := int(w.size)
	if load := float64(took) / (w.slow * float64(timeout)); load > 1 {
		w.size = max(w.size-1, minWindow)
	} else if len(w.free) == 0 {
		w.size = min(w.size+(1-load)/4, maxWindow)
	}
	w.open(1 + int(w.size) - before)
}

var errNotAsked = errors.New("it was not asked, since too few others answer")

// Admit waits until an attempt or a poll for key may begin. If ok is true, the caller must call Finish.
//
// If no majority seems to be up, the nodes are pinged first, since an attempt's keys on a minority
// would block other clients. failedPing is that round if it found no majority, and nil if ctx
// ended or the Redlock closed.
func (w *Window) Admit(ctx context.Context, key string, timeout time.Duration) (failedPing *Round, ok bool) {
	g := w.group
	for pinged := false; ctx.Err() == nil && g.ctx.Err() == nil; pinged = true {
		waited, ok := w.enter(ctx, g.ctx.Done())
		if !ok {
			break
		}
		// With a little less than the timeout, the callers behind an attempt that has just timed out see the outage too.
		if pinged && !waited || g.majorityUp(key, time.Now(), timeout-timeout/10) {
			return nil, true
		}
		w.open(1)
		ping := g.ping(key, timeout, quorum.Answer{Vote: quorum.Abstain, Err: errNotAsked})
		if ping.Wait(ctx) == quorum.NoQuorum {
			return ping, false
		}
	}
	return nil, false
}

// Finish admits the next attempt once r has its verdict, which may be after its caller has left.
func (w *Window) Finish(r *Round) {
	if r.Verdict() == quorum.Undecided && w.group.ctx.Err() == nil {
		go func() {
			r.Wait(context.Background())
			w.Finish(r)
		}()
		return
	}
	w.leave(time.Since(r.start), r.op.Timeout)
}
