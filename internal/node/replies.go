package node

import (
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/quorum"
)

// handOutReplies gives p's replies to their rounds. It returns the requests that must be sent
// again at once, and the clean-ups that have met an error that may pass, such as READONLY.
func (p *pipeline) handOutReplies(node int, now time.Time) (again, unconfirmed []*request) {
	for i := range p.entries {
		e := &p.entries[i]
		if e.repeats = e.needsRepeat(node, e.previous >= 0 && p.entries[e.previous].repeats); e.repeats {
			if e.round.kind == cleanup && e.vote() == quorum.Yes { // its repeat will find no key
				e.round.receive(node, e.Reply)
			}
			again = append(again, e.request)
			continue
		}
		e.noteEnded(node, e.Err == nil && e.Value != nil, now)
		if e.Err != nil && !Permanent(e.Err) && e.cleansUp(node) {
			if e.noteAllHaveRun(node, now); now.Before(e.keyExpiry(node)) {
				e.afterError, unconfirmed = false, append(unconfirmed, e.request)
			}
		}
		e.Err, e.Repeated = Redact(e.Err), e.mayHaveRun
		e.round.receive(node, e.Reply)
	}
	return again, unconfirmed
}

// needsRepeat reports whether e must be sent again at once, and notes in what form.
// previousRepeats is true if the entry before it with the same key must.
func (e *entry) needsRepeat(node int, previousRepeats bool) bool {
	switch failed := e.Err != nil; {
	case nodeFailed(e.Err): // the circuit breaker decides when to stop
		e.mayHaveRun = e.mayHaveRun || !neverRan(e.Err)
	case failed && !e.inFull && redis.HasErrorPrefix(e.Err, "NOSCRIPT"):
		e.inFull = true
	case failed && e.shared: // one caller's fault must not reach another
		e.alone = true
	case failed && !e.afterError && e.hasSimplerForm():
		e.afterError = true
	case previousRepeats: // a SET, say, may have met the key that the release before it failed to delete
		e.mayHaveRun = e.mayHaveRun || !failed
	case e.missesKey(node): // INFO will show whether the server has restarted, and so lost the key
		e.withInfo = true
	default:
		return false
	}
	return true
}

// hasSimplerForm reports whether e, which has met an error, has a form that an ACL is more likely to allow.
func (e *entry) hasSimplerForm() bool {
	return e.round.kind != create && e.round.op.Again != nil || e.pingDenied()
}

// pingDenied reports whether e is a PING that the ACL has denied. That does not show that the
// server works, since it checks the ACL even while it is busy or loading.
func (e *entry) pingDenied() bool { return e.round.op.Args == nil && !e.afterError && Denied(e.Err) }

// missesKey reports whether e is the first copy of a clean-up, and has not found the key that the node should have.
func (e *entry) missesKey(node int) bool {
	first := !e.mayHaveRun && !e.withInfo
	return first && e.round.op.MinUptime > 0 && e.cleansUp(node) && e.vote() == quorum.No
}

// vote returns e's vote, before the restart guard has had its say.
func (e *entry) vote() quorum.Vote {
	if e.round.op.Read == nil || e.Err != nil {
		return quorum.Failed
	}
	return e.round.op.Read(Reply{Value: e.Value}).Vote
}

// handOutAfterResend deals with a pipeline that returns after its requests were resent.
//
// A yes counts, since the server gave it after the round began. A no does not, since the command
// may have met the key that its own copy had set. And a SET or an extension may have run after
// its clean-up, so that is sent once more.
func (p *pipeline) handOutAfterResend(node int, now time.Time) {
	for i := range p.entries {
		e := &p.entries[i]
		if e.vote() == quorum.Yes {
			e.round.receive(node, e.Reply)
		}
		if w := e.round.op.Writes; w != nil && e.round.kind != cleanup && !neverRan(e.Err) {
			w.nodes[node].storedAt.Store(now.UnixNano())
			if sent := w.cleanup.Load(); sent != nil {
				sent.sendTo(node, &request{mayHaveRun: true}, false, now)
			}
		}
	}
}

// isObsolete reports whether r need not be sent, since nobody waits for it any more and it removes no key.
func (r *request) isObsolete(node int, now time.Time) bool {
	r.late = r.late || now.After(r.round.op.Deadline)
	return r.late && !r.cleansUp(node)
}
