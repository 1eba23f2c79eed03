package hold

import (
	"context"
	"slices"
	"time"
)

// Plan says how to keep a hold alive. Renew and GiveUp are called with no lock held.
type Plan struct {
	// Open ends when the Redlock closes.
	Open context.Context
	// Span is the validity that a renewal would give if it took no time.
	Span time.Duration
	// Renew tries to extend the hold. An error ends the renewals, and becomes the cause of the contexts.
	Renew func() error
	// Lapsed returns the cause for a hold that was not renewed in time. It must not block.
	Lapsed func() error
	// GiveUp must call Lose with that cause: the validity is about to end.
	GiveUp func(cause error)
	// Closed returns the cause for when the Redlock closes. It must not block.
	Closed func() error
}

// Renewal is due after a little less than a third of the span. So a node that has missed two renewals
// gets the third before its key expires, which it needs to count again after a restart. A failed
// renewal is tried again after a thirtieth, and the hold is given up when a tenth is left.
func (p Plan) lead() time.Duration   { return p.Span - p.Span/25*8 }
func (p Plan) retry() time.Duration  { return min(p.Span/30, time.Second) }
func (p Plan) margin() time.Duration { return p.Span / 10 }

// renewer renews one hold. It has two timers, so that the one that gives up fires
// even while a renewal hangs, and no goroutine in between. The hold's mutex guards it.
type renewer struct {
	plan          Plan
	hold          *Hold
	unwatch       func() bool // stops watching Open
	renew, expire *time.Timer
	firstUntil    time.Time     // the end of the validity when Keep was first called
	firstMargin   time.Duration // how long before firstUntil it gives up, if no renewal succeeds
	jobs          []job
	stopped       bool
	cause         error
}

// job is a context that Keep has returned.
type job struct {
	done   <-chan struct{}
	cancel context.CancelCauseFunc
}

func (j job) ended() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// Keep starts to renew h, unless that has begun, and returns a context that ends
// when the renewals do. If h is not valid, it only returns the state.
func (h *Hold) Keep(ctx context.Context, plan Plan) (context.Context, State) {
	parent := ctx
	ctx, cancel := context.WithCancelCause(parent)
	h.mu.Lock()
	defer h.mu.Unlock()
	state := h.state()
	if !state.Valid() {
		cancel(nil)
		return nil, state
	}
	r := h.renewer
	if r == nil {
		// A hold that is first kept when little is left gets half of that to be renewed.
		left := time.Until(h.until)
		r = &renewer{plan: plan, hold: h, firstUntil: h.until, firstMargin: min(plan.margin(), left/2)}
		r.renew = time.AfterFunc(left-plan.lead(), r.onRenew)
		r.expire = time.AfterFunc(left-r.firstMargin, r.onExpire)
		h.renewer = r
		r.unwatch = context.AfterFunc(plan.Open, r.onClose)
	}
	if r.stopped {
		cancel(r.cause)
	} else {
		r.jobs = append(slices.DeleteFunc(r.jobs, job.ended), job{ctx.Done(), cancel})
	}
	return &jobContext{Context: ctx, parent: parent, cancel: cancel, renewer: r}, state
}

// jobContext is the context of the work under a hold. After a pause of the process, the work
// may run before the renewer's timer does, so Err reads the clock itself.
type jobContext struct {
	context.Context
	parent  context.Context
	cancel  context.CancelCauseFunc
	renewer *renewer
}

func (c *jobContext) Err() error {
	if c.renewer.plan.Open.Err() != nil {
		c.renewer.onClose()
	}
	// The parent may be the context of another hold, whose Err then ends this one too.
	if c.Context.Err() == nil && c.parent.Err() == nil && c.renewer.hold.State() == Lost {
		c.cancel(c.renewer.plan.Lapsed())
	}
	return c.Context.Err()
}

// StopKeeping ends the renewal of h, so that a later Keep begins afresh.
func (h *Hold) StopKeeping() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.renewer != nil {
		h.renewer.stop(nil)
		h.renewer = nil
	}
}

func (r *renewer) stop(cause error) {
	if r.stopped {
		return
	}
	r.stopped, r.cause = true, cause
	r.renew.Stop()
	r.expire.Stop()
	for _, j := range r.jobs {
		j.cancel(cause)
	}
	r.jobs = nil
	r.unwatch()
}

// due reports whether no more than lead is left of the validity. If more is,
// because the hold was extended, it sets the timer for then. The hold's mutex is held.
func (r *renewer) due(timer *time.Timer, lead time.Duration) bool {
	wait := time.Until(r.hold.until) - lead
	if !r.stopped && wait > 0 {
		timer.Reset(wait)
	}
	return !r.stopped && wait <= 0
}

func (r *renewer) onRenew() {
	r.hold.mu.Lock()
	defer r.hold.mu.Unlock()
	if !r.due(r.renew, r.plan.lead()) {
		return
	}
	r.hold.mu.Unlock()
	err := r.plan.Renew()
	r.hold.mu.Lock()
	if err != nil {
		r.stop(err)
	}
	if !r.stopped {
		r.renew.Reset(max(time.Until(r.hold.until)-r.plan.lead(), r.plan.retry()))
	}
}

func (r *renewer) onExpire() {
	r.hold.mu.Lock()
	margin := r.plan.margin()
	if r.hold.until.Equal(r.firstUntil) {
		margin = r.firstMargin
	}
	due := r.due(r.expire, margin)
	r.hold.lost = r.hold.lost || due // here, so that no Extend or Release slips in before GiveUp
	r.hold.mu.Unlock()
	if due {
		r.plan.GiveUp(r.plan.Lapsed())
	}
}

func (r *renewer) onClose() {
	r.hold.mu.Lock()
	defer r.hold.mu.Unlock()
	r.stop(r.plan.Closed())
}
