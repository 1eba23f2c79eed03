package redlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/redlock/redlock/internal/diagnose"
	"github.com/redlock/redlock/internal/quorum"
)

// Check examines every node for what stops locks or loses them, judged by the
// options given to [New]. It writes nothing. Call it at start-up and from
// monitoring: a quorum hides a broken node until another one breaks.
//
// If no majority is usable, it returns the report and [ErrNoQuorum]. Any other
// problem is only in the report. If ctx ends while it waits, it returns the report
// so far and the context's error; a node that has not answered is unreachable in it.
//
// It takes several steps, and waits for each for four node timeouts, or at least
// a second, since a new connection takes several round trips. A node that misses
// one step gets no more. Of a cluster, it examines one shard. It does not try the commands
// that only readers, permits and List need.
func (r *Redlock) Check(ctx context.Context) (Report, error) {
	if err := r.stopReason(ctx); err != nil {
		return Report{}, &Error{Op: opCheck, Err: err}
	}
	ctx, cancel := r.untilClosed(ctx)
	defer cancel()
	results := diagnose.Nodes(ctx, r.nodes.Servers, diagnose.Config{
		Prefix: r.prefix, NodeTimeout: r.defaults.timeout, MinUptime: r.defaults.minUptime, Strict: r.strictGuard,
		Guard: r.guard,
	})

	report := Report{Problems: asProblems(diagnose.Size(len(results)))}
	var nodes []NodeResult
	for _, n := range results {
		report.Nodes = append(report.Nodes, NodeReport{
			Addr: n.Addr, Usable: n.Vote == quorum.Yes, RoundTrip: n.RoundTrip, Version: n.Version, Problems: asProblems(n.Problems),
		})
		nodes = append(nodes, NodeResult{Addr: n.Addr, Outcome: outcomes[n.Vote], Err: n.Err})
	}
	switch err := r.stopReason(ctx); {
	case errors.Is(err, ErrClosed):
		return Report{}, &Error{Op: opCheck, Err: err}
	case err != nil:
		return report, &Error{Op: opCheck, Nodes: nodes, Err: err}
	case report.usable() < quorum.Majority(len(results)):
		return report, &Error{Op: opCheck, Nodes: nodes, Err: ErrNoQuorum}
	}
	return report, nil
}

func asProblems(found []diagnose.Problem) (problems []Problem) {
	for _, p := range found {
		problems = append(problems, Problem{Kind: ProblemKind(p.Kind), Message: p.Message})
	}
	return problems
}

// Report is what [Redlock.Check] found.
type Report struct {
	// Nodes is in the order of the clients.
	Nodes []NodeReport
	// Problems has those of the set as a whole, not those of single nodes.
	Problems []Problem
}

// NodeReport is what [Redlock.Check] found on one node.
type NodeReport struct {
	Addr string
	// Usable is true if the node counts towards a majority now. It can still have
	// problems, also ones that lose locks.
	Usable bool
	// RoundTrip is measured on an open connection. It is 0 if the node is
	// unreachable or refuses the credentials.
	RoundTrip time.Duration
	// Version is like "7.0.15" or "Valkey 9.1.0", and empty if it is unknown.
	Version  string
	Problems []Problem
}

// Problem is one finding of [Redlock.Check].
type Problem struct {
	Kind ProblemKind
	// Message says what is wrong and what to do. Its wording can change. It holds
	// no token and no password.
	Message string
}

// ProblemKind says what a [Problem] is about. Its values are stable, and fit for
// the labels of metrics. More may be added.
type ProblemKind string

// The problems that make a node unusable.
const (
	ProblemUnreachable ProblemKind = "unreachable" // it gives no answer, or serves no command
	ProblemCredentials ProblemKind = "credentials" // the user or password is wrong or missing
	ProblemDuplicate   ProblemKind = "duplicate"   // another client reaches the same server; one of them counts
	ProblemReplica     ProblemKind = "replica"     // it is not a master: a replica, or a Sentinel
	ProblemDenied      ProblemKind = "denied"      // it denies scripts, or commands or keys that locks need
	ProblemUnwritable  ProblemKind = "unwritable"  // it refuses writes, as when out of memory
	ProblemGuarded     ProblemKind = "guarded"     // it has restarted or taken over, and is still inside the restart guard
)

// The problems that a usable node can have.
const (
	ProblemFailover    ProblemKind = "failover"    // it has a replica, or its client can switch to another server
	ProblemEviction    ProblemKind = "eviction"    // it has a memory limit and a policy that evicts
	ProblemPersistence ProblemKind = "persistence" // it lacks "appendfsync always", and the restart guard is off or cannot read its INFO
	ProblemLimited     ProblemKind = "limited"     // it denies channels or commands that wake-ups or Inspect need
	ProblemSlow        ProblemKind = "slow"        // a round trip takes over half the node timeout, or connecting takes longer than it; if a round trip does, the node is unusable
	ProblemUnknown     ProblemKind = "unknown"     // it or its client does not let Check read or try something
)

// The problems of the set as a whole.
const (
	ProblemFewNodes  ProblemKind = "few_nodes"  // there are fewer than three
	ProblemEvenNodes ProblemKind = "even_nodes" // there is an even number
)

func (r Report) usable() (n int) {
	for _, node := range r.Nodes {
		if node.Usable {
			n++
		}
	}
	return n
}

// String returns a summary, a table of the nodes, and each problem once, with the
// nodes that have it.
func (r Report) String() string {
	if len(r.Nodes) == 0 {
		return "no nodes were checked"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%d of %d nodes usable, %d needed\n", r.usable(), len(r.Nodes), quorum.Majority(len(r.Nodes)))
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprint(w, "NODE\tUSABLE\tROUND TRIP\tVERSION\tPROBLEMS")
	var problems []Problem
	addrs := map[Problem][]string{}
	for _, n := range r.Nodes {
		_, _ = fmt.Fprint(w, "\n", n.row())
		for _, p := range n.Problems {
			if addrs[p] = append(addrs[p], n.Addr); len(addrs[p]) == 1 {
				problems = append(problems, p)
			}
		}
	}
	_ = w.Flush() // a strings.Builder cannot fail
	for _, p := range problems {
		where := strings.Join(addrs[p], ", ")
		if len(addrs[p]) == len(r.Nodes) {
			where = "all nodes"
		}
		fmt.Fprintf(&b, "\n%s (%s): %s", p.Kind, where, p.Message)
	}
	for _, p := range r.Problems {
		fmt.Fprintf(&b, "\n%s: %s", p.Kind, p.Message)
	}
	return b.String()
}

func (n NodeReport) row() string {
	usable, roundTrip := "no", "-"
	if n.Usable {
		usable = "yes"
	}
	if n.RoundTrip > 0 {
		roundTrip = fmt.Sprintf("%.2f ms", n.RoundTrip.Seconds()*1000)
	}
	kinds := make([]string, len(n.Problems))
	for i, p := range n.Problems {
		kinds[i] = string(p.Kind)
	}
	return strings.Join([]string{n.Addr, usable, roundTrip, cmp.Or(n.Version, "-"), cmp.Or(strings.Join(slices.Compact(kinds), ", "), "-")}, "\t")
}
