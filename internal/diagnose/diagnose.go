// Package diagnose reads each node's state and settings, and finds the problems in
// them. It writes nothing: every command is tried on a key that does not exist, in
// a form that does not create it.
package diagnose

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/quorum"
)

// Config has the options by which the nodes are judged.
type Config struct {
	Prefix      string
	NodeTimeout time.Duration
	MinUptime   int64 // the seconds that a node must be up to vote; 0 with no restart guard
	Strict      bool  // the guard makes no exceptions, and needs INFO
	Guard       node.Guard
}

// Problem is one finding. Its Kind is the value of a redlock.ProblemKind.
type Problem struct{ Kind, Message string }

// Result is what was found on one node.
type Result struct {
	Addr      string
	RoundTrip time.Duration
	Version   string
	Problems  []Problem
	// Vote is Yes if the node is usable, and Pending if the context ended too soon to tell.
	Vote quorum.Vote
	// Err is the first reason for a vote of Failed or Abstain.
	Err   error
	runID string
}

// Nodes checks all nodes at once. When ctx ends, it returns what it has.
func Nodes(ctx context.Context, servers []node.Server, c Config) []Result {
	// No lock can have this key. Since all nodes get the same one, two clients of one
	// cluster reach the same shard, and show up as duplicates.
	key := format.NewChannel(c.Prefix)
	limit := node.QueryTimeout(c.NodeTimeout)

	results := make([]Result, len(servers))
	var wg sync.WaitGroup
	for i, s := range servers {
		wg.Go(func() {
			r := &results[i]
			r.Addr, r.Vote = s.Addr, quorum.Yes
			switch f, err := (reader{s, c, i, key, limit}).read(ctx); {
			case err == nil:
				r.judge(s, f, c)
			case errors.Is(err, context.Cause(ctx)):
				r.Vote = quorum.Pending
				r.warn("unreachable", "it had not answered when the context ended; check the server, or allow more time")
			case node.BadCredentials(err):
				r.reject("credentials", quorum.Failed, err, "correct the client's Username and Password")
			default:
				r.reject("unreachable", quorum.Failed, err, "check the server, the network, and the client's address, DB and TLS settings")
			}
		})
	}
	wg.Wait()
	markDuplicates(results)
	return results
}

// warn adds a problem that does not change the node's vote.
func (r *Result) warn(kind, message string) {
	r.Problems = append(r.Problems, Problem{kind, message})
}

// reject adds a problem that makes the node unusable.
func (r *Result) reject(kind string, vote quorum.Vote, cause error, advice string) {
	r.warn(kind, strings.TrimSuffix(cause.Error(), ".")+"; "+advice)
	if r.Err == nil {
		r.Vote, r.Err = vote, cause
	}
}

// markDuplicates leaves at most one usable node for each server.
func markDuplicates(results []Result) {
	const advice = "give each client a server of its own"
	counted := map[string]bool{}
	for i := range results {
		r := &results[i]
		var same []string
		for j, other := range results {
			if j != i && r.runID != "" && other.runID == r.runID {
				same = append(same, other.Addr)
			}
		}
		if len(same) == 0 {
			continue
		}
		cause := errors.New("it is the same server as " + strings.Join(same, " and "))
		if counted[r.runID] {
			r.reject("duplicate", quorum.Abstain, cause, advice)
		} else {
			r.warn("duplicate", cause.Error()+"; "+advice)
			counted[r.runID] = r.Vote == quorum.Yes
		}
	}
}

// Size returns the problems of a set of n nodes.
func Size(n int) (problems []Problem) {
	if n < 3 {
		problems = append(problems, Problem{"few_nodes", "with fewer than three nodes, one failure stops all locks; use three or five"})
	}
	if n%2 == 0 {
		problems = append(problems, Problem{"even_nodes", fmt.Sprintf("%d nodes survive no more failures than %d; use an odd number", n, n-1)})
	}
	return problems
}
