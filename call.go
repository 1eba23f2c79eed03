package redlock

import (
	"cmp"
	"context"
	"time"

	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/wait"
)

// mode says for how long a call goes on.
type mode uint8

const (
	blocking  mode = iota // for as long as the lock is taken
	leading               // likewise, but WithMaxWait does not apply
	trying                // only while callers split the nodes between them
	repeating             // for one TTL, while no majority answers
)

// call is one Lock, TryLock or Adopt. It is the [wait.Client] that internal/wait has make its attempts.
type call struct {
	op        string
	mode      mode
	waiting   context.Context // ends the wait; the default is the caller's context
	claim     claim           // for every attempt; the default is a new one for each
	needsMore bool            // further names follow this one
	known     error           // why an attempt just before this call failed

	m      *Mutex
	events context.Context
	began  time.Time
}

// acquire runs a call, and tells the observers how it ended.
func (m *Mutex) acquire(ctx context.Context, c *call) (*holding, error) {
	c.m, c.events, c.began = m, m.r.eventContext(ctx), time.Now()
	var h *holding
	attempts, reason := 0, m.invalid
	if reason == nil && m.r.stopReason(ctx) == nil {
		h, attempts, reason = c.run(cmp.Or(c.waiting, ctx))
	}
	if h == nil {
		err := m.lockError(ctx, c.op, reason)
		m.emit(c.events, EventNotAcquired, c.began, attempts, err)
		return nil, err
	}
	announced := false
	defer func() {
		if !announced { // an observer has panicked, so the caller will not unlock
			_, _, _ = m.release(context.Background(), h, time.Time{})
		}
	}()
	m.emit(c.events, EventAcquired, c.began, attempts, nil)
	announced = true
	return h, nil
}

// run returns a hold, or else the last reason for failing, if there is one.
func (c *call) run(ctx context.Context) (h *holding, attempts int, reason error) {
	m := c.m
	m.r.acquiring.Add(1)
	defer m.r.acquiring.Add(-1)
	ctx, cancel := m.limitWait(ctx, c.mode)
	defer cancel()
	caller := wait.Caller{
		Client: c, Lock: m.lock, Since: c.began, Sharers: &m.sharers, Delay: m.retryDelay, TTL: m.ttl, NodeTimeout: m.timeout,
		MinUptime: m.minUptime, Patient: m.boundsWait(c.mode), NeedsMore: c.needsMore,
	}
	var result wait.Result
	switch c.mode {
	case blocking, leading:
		result = m.r.lines.Wait(ctx, caller)
	case trying:
		result = m.r.lines.Try(ctx, caller)
	case repeating:
		result = m.r.lines.Repeat(ctx, caller)
	}
	if h, ok := result.Hold.(*holding); ok {
		return h, result.Attempts, nil
	}
	reason = m.reason(c.op, result.Failure)
	// If TryLock or Adopt has stopped with no error, another goroutine has locked this Mutex.
	unexplained := reason == nil && m.r.stopReason(ctx) == nil
	if !c.Ready() || unexplained && (c.mode == trying || c.mode == repeating) {
		reason = errHeldHere
	}
	return nil, result.Attempts, cmp.Or(reason, c.known)
}

func (c *call) newClaim(slot int) claim {
	if c.claim != nil {
		return c.claim
	}
	return c.m.newClaim(format.NewToken(c.m.owner), slot, c.began)
}

// Ready implements [wait.Client].
func (c *call) Ready() bool { return c.m.held.Load() == nil }

// Take implements [wait.Client]. The hold may have been won for another Mutex, whose claim
// serves as well, since the name and the options are the same.
func (c *call) Take(won wait.Hold) bool {
	h := won.(*holding)
	if !c.m.sameOptions(h.m.settings) {
		return false
	}
	h.m, h.ctx, h.since = c.m, c.events, c.began
	return c.m.held.CompareAndSwap(nil, h)
}

// Abandon implements [wait.Hold].
func (h *holding) Abandon() { h.m.r.nodes.Cleanup(h.claim.release(releaseTerms{})) }
