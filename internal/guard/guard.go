// Package guard is the restart guard. A server that restarts forgets its locks, and could
// grant them again. So it has no vote for a lock until it has been up for
// that lock's TTL plus drift, by when whatever it may have forgotten has ended.
//
// Two kinds of server have forgotten nothing, and vote at once, unless the guard is
// strict: one that writes every change to disk, and a founder. The founders are the servers
// with which a new set of nodes first started; founders.go tells them from restarted ones.
package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/node"
)

// A node that cannot give INFO is asked again after this long, in case its ACL has changed.
const askAgainAfter = time.Minute

// ErrNoUptime is why a node fails under the strict guard if it cannot give INFO.
var ErrNoUptime = errors.New("the restart guard cannot read its uptime with INFO")

// Guard is the [node.Guard] of one Redlock.
type Guard struct {
	ctx     context.Context // ends when the Redlock closes
	servers []node.Server
	key     string // of the record of the founders
	strict  bool

	mu       sync.Mutex // guards all below, and every run
	nodes    []nodeState
	decided  bool
	founders []string      // their run IDs, once decided
	deciding chan struct{} // closed when the nodes have said whether the set is new; nil unless they are being asked
}

type nodeState struct {
	runs      map[string]*run // that have answered, by ID; a cluster has one for each shard
	refusedAt time.Time       // when it last could not give INFO
}

// run is what is known of one run of a server.
type run struct {
	examined    bool
	trusted     bool          // it votes although it has just started
	recordedFor int64         // the highest least uptime that the record on its node outlasts
	examining   chan struct{} // closed when the examination that is under way ends; nil if there is none
}

// New returns the guard for these servers. It does no I/O.
func New(ctx context.Context, servers []node.Server, prefix string, strict bool) *Guard {
	g := &Guard{ctx: ctx, servers: servers, key: format.FoundersKey(prefix), strict: strict}
	for range servers {
		g.nodes = append(g.nodes, nodeState{runs: map[string]*run{}})
	}
	return g
}

// Asks implements [node.Guard].
func (g *Guard) Asks(i int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.nodes[i].asks()
}

func (n *nodeState) asks() bool {
	return n.refusedAt.IsZero() || time.Since(n.refusedAt) >= askAgainAfter
}

// Judge implements [node.Guard]. A node that cannot give INFO votes, unless the guard is strict.
func (g *Guard) Judge(i int, info node.Info, minUptime int64, timeout time.Duration) (final func() error, doubt error) {
	switch {
	case g.strict && info.Err != nil:
		return nil, fmt.Errorf("%w: %w", ErrNoUptime, info.Err)
	case g.strict:
		return nil, tooRecent(info, minUptime)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if n := &g.nodes[i]; info.Err != nil {
		if n.asks() {
			n.refusedAt = time.Now()
		}
		return nil, nil
	}

	r := g.meet(i, info.ID)
	needsRecord := info.Uptime < minUptime || info.Uptime < int64(recordMargin/time.Second)
	if needsRecord && r.recordedFor < minUptime && r.examining == nil {
		r.examining = make(chan struct{})
		go g.examine(i, info.ID, r, minUptime, timeout)
	}
	if r.trusted {
		return nil, nil
	}
	doubt = tooRecent(info, minUptime)
	if doubt == nil || r.examined {
		return nil, doubt
	}
	return g.afterExamination(r, r.examining, doubt), doubt
}

func (g *Guard) afterExamination(r *run, done <-chan struct{}, doubt error) func() error {
	return func() error {
		<-done
		g.mu.Lock()
		defer g.mu.Unlock()
		if r.trusted {
			return nil
		}
		return doubt
	}
}

// tooRecent returns an error if the server has been up for less than minUptime.
func tooRecent(info node.Info, minUptime int64) error {
	if info.Uptime >= minUptime {
		return nil
	}
	return &node.GuardedError{Left: time.Duration(minUptime-info.Uptime) * time.Second}
}

// meet returns the run with this ID on node i. The earlier runs are kept, since
// they show that a node has restarted.
func (g *Guard) meet(i int, id string) *run {
	runs := g.nodes[i].runs
	if r := runs[id]; r != nil {
		return r
	}
	if g.decided && !g.servers[i].Cluster {
		clear(runs)
	}
	r := new(run)
	runs[strings.Clone(id)] = r
	return r
}

// examine finds out whether a run may vote although it has just started, and leaves the record of the
// founders on its node. If the nodes do not answer, the run's next vote has it try again.
func (g *Guard) examine(i int, id string, r *run, minUptime int64, timeout time.Duration) {
	founders, decided := g.Founders(g.ctx, timeout)
	ctx, cancel := context.WithTimeout(g.ctx, timeout)
	defer cancel()
	g.mu.Lock()
	known := r.examined
	g.mu.Unlock()

	trusted := slices.Contains(founders, id)
	answered := decided && g.record(ctx, g.servers[i], founders, minUptime) == nil
	if answered && !trusted && !known {
		var err error
		trusted, err = isDurable(ctx, g.servers[i], id)
		answered = err == nil
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	r.trusted = r.trusted || trusted
	if answered {
		r.examined, r.recordedFor = true, minUptime
	}
	close(r.examining)
	r.examining = nil
}

// isDurable reports whether the run with this ID writes every change to disk. A cluster
// never counts as durable, since CONFIG goes to any of its shards.
func isDurable(ctx context.Context, s node.Server, id string) (bool, error) {
	if s.Cluster {
		return false, nil
	}
	replies, err := node.Query(ctx, s.Client, map[string][]any{"info": {"info", "server"}, "config": {"config", "get", "*append*"}})
	if err != nil {
		return false, err
	}
	return node.ParseInfo(replies["info"].Result()).ID == id && Durable(node.Fields(replies["config"].Val())), nil
}

// Durable reports whether a server with these settings answers only after a change is on disk.
func Durable(config map[string]string) bool {
	return config["appendonly"] == "yes" && config["appendfsync"] == "always" && config["no-appendfsync-on-rewrite"] != "yes"
}
