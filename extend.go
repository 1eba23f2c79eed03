package redlock

import (
	"context"
	"errors"
	"time"

	"github.com/redlock/redlock/internal/fanout"
	"github.com/redlock/redlock/internal/hold"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/quorum"
)

// Extend renews the lock for a whole TTL. It counts only if a majority confirms
// before the old validity ends, and never revives a lost lock.
//
// After [ErrLost], stop the work. Any other failure leaves the old validity
// standing, and after [ErrNoQuorum] another Extend may well succeed: while the
// hold is valid, the token is put back on nodes that lack it, and those vote from
// the next Extend on. So a hold survives a rolling restart.
func (m *Mutex) Extend(ctx context.Context) error {
	return m.extend(ctx, m.hold.Load(), m.timeout)
}

func (m *Mutex) extend(ctx context.Context, h *hold.Hold, timeout time.Duration) error {
	if err := m.usable(ctx, opExtend, h); err != nil {
		return err
	}
	if h.State() == hold.Spent {
		return m.fail(opExtend, ErrExtendLimit, nil)
	}
	start := time.Now()
	if _, err := m.confirm(ctx, opExtend, h, m.extendCommand(h.Token), timeout); err != nil {
		return err
	}
	if found := h.Extend(start.Add(m.validity(0))); found != hold.Live {
		return m.refuse(opExtend, h, found, nil)
	}
	m.emit(EventExtended, h.Taken, 0, nil)
	return nil
}

// usable says why op cannot begin on h, which may be nil, if it cannot.
func (m *Mutex) usable(ctx context.Context, op string, h *hold.Hold) error {
	if err := m.r.interruption(ctx); err != nil {
		return m.fail(op, err, nil)
	}
	if h == nil {
		return m.fail(op, ErrNotHeld, nil)
	}
	return nil
}

// confirm sends cmd, to which a node says yes only if it has h's token, and
// returns no error if a majority did. The caller must check that h is still valid.
func (m *Mutex) confirm(ctx context.Context, op string, h *hold.Hold, cmd node.Command, timeout time.Duration) (*fanout.Ballot, error) {
	var b *fanout.Ballot
	state, ended := h.WhileValid(func(until time.Time) {
		q := fanout.Question{Op: m.op(time.Now(), cmd), Read: readVote, Rule: ruleConfirm}
		q.Timeout = min(timeout, until.Sub(q.Start))
		b = m.r.nodes.Ask(q)
	})
	if !state.Valid() {
		return nil, m.refuse(op, h, state, nil)
	}

	verdict := b.Wait(ctx, m.r.ctx.Done(), ended)
	switch verdict {
	case quorum.Refused:
		h.Disown()
	case quorum.Won, quorum.NoQuorum:
		b.Each(func(i int, a fanout.Answer) { m.repair(h, i, a) })
	case quorum.Open:
	}
	switch state = h.State(); {
	case verdict == quorum.Won:
		return b, nil
	case !state.Valid():
		return b, m.refuse(op, h, state, b)
	case verdict == quorum.Open:
		return b, m.fail(op, m.r.interruption(ctx), b)
	}
	return b, m.fail(op, ErrNoQuorum, b)
}

// repair puts h's token back on node i, if its answer shows that it may lack it.
func (m *Mutex) repair(h *hold.Hold, i int, a fanout.Answer) {
	if a.Vote == quorum.No || a.Vote == quorum.Abstain && errors.Is(a.Err, errGuarded) {
		h.WhileValid(func(time.Time) {
			op := m.setOp(time.Now(), h.Token, h.Trace)
			m.r.nodes.Tell(i, &op)
		})
	}
}

// refuse returns the error for op on a hold that was found not to be Live.
func (m *Mutex) refuse(op string, h *hold.Hold, found hold.State, b *fanout.Ballot) error {
	switch found {
	case hold.Released:
		return m.fail(op, ErrNotHeld, nil)
	case hold.Spent:
		return m.fail(op, ErrExtendLimit, nil)
	default:
		return m.lose(h, m.fail(op, ErrLost, b))
	}
}
