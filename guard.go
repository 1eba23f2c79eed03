package redlock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/quorum"
)

// This file has the root package's part of the restart guard. The guard itself is internal/guard.

// Trust ends the restart guard's wait for the servers that answer now, for all clients. Call it only
// if you know that their restart or failover has lost no hold that is still valid. If one was lost,
// a second holder can start beside it, and its own next renewal fails with [ErrLost].
//
// Clients that are waiting notice within about two seconds. The next restart or failover is guarded
// again, and clients with [WithRestartGuard] ignore Trust. It returns [ErrNoQuorum] unless a
// majority has taken note, which needs INFO.
func (r *Redlock) Trust(ctx context.Context) error {
	if err := r.stopReason(ctx); err != nil {
		return r.fail(opTrust, "", err, nil)
	}
	ctx, cancel := r.untilClosed(ctx)
	defer cancel()
	answers := make([]quorum.Answer, len(r.nodes.Servers))
	var wg sync.WaitGroup
	for i := range answers {
		wg.Go(func() {
			answers[i].Vote = quorum.Yes
			if err := r.guard.Trust(ctx, i, node.QueryTimeout(r.defaults.timeout)); err != nil {
				answers[i] = quorum.Answer{Vote: quorum.Failed, Err: err}
			}
		})
	}
	if wg.Wait(); quorum.Reach(quorum.Count(answers), nil) != quorum.Won {
		return &Error{Op: opTrust, Nodes: r.results(answers), Err: cmp.Or(r.stopReason(ctx), ErrNoQuorum)}
	}
	return nil
}

// rivalWaits is for how many node timeouts a renewal waits for a rival's token to leave a guarded node.
const rivalWaits = 4

// outwaitRival repeats a renewal that has failed with err, for as long as a guarded node has a rival's
// token. If the guard has stopped that rival, its token is soon withdrawn. If the token stays, the rival
// has ignored the guard, and h is lost.
func (h *holding) outwaitRival(ctx context.Context, first *node.Round, err error, prompt bool) (*node.Round, error) {
	round := first
	for wait := range rivalWaits {
		if !errors.Is(err, ErrNoQuorum) || !slices.ContainsFunc(round.Answers(), quorum.Answer.InTheWay) {
			break
		}
		select {
		case <-time.After(h.m.timeout):
		case <-ctx.Done():
			return round, err
		case <-h.m.r.ctx.Done():
			return round, err
		}
		again := h.claim.extend()
		if wait == rivalWaits-1 {
			again.Rule = quorum.ConfirmAgain(first.Answers())
		}
		round, err = h.confirm(ctx, opExtend, again, prompt)
	}
	return round, err
}
