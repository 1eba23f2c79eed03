package redlock

import (
	"cmp"
	"context"
	"sync"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/quorum"
)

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
