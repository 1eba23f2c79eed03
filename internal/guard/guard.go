// Package guard is the restart guard. It answers one question: since when has this server been
// in charge of its node?
//
// A server that has restarted, or has taken over from another, may lack locks that the node had
// granted, and could grant them again. So it has no vote for a lock until it has been in charge for
// that lock's TTL plus drift, by when whatever it may lack has ended.
//
// A server is in charge since its start, which INFO shows, unless it took over later. INFO does
// not show that, so each node has a record of its server (record.go). Two kinds of server have
// lost nothing, and vote at once unless the guard is strict: those with which a new set of nodes
// first started (founders.go), and those that an operator has vouched for with Trust.
package guard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/node"
)

const (
	// A record is read and renewed this often while its server votes, and a server that cannot give
	// INFO is asked again after this long.
	refreshAfter = time.Minute
	// While a server has no vote, its record is read this often, since Trust may have changed it.
	recheckAfter = time.Second
)

// Guard is the [node.Guard] of one Redlock.
type Guard struct {
	ctx    context.Context // ends when the Redlock closes
	group  *node.Group
	prefix string
	strict bool

	mu        sync.Mutex           // guards all below, and every server
	servers   []map[string]*server // for each node, by run ID; a cluster has one for each shard
	noInfoAt  []time.Time          // for each node, when it last could not give INFO
	sawChange bool                 // some server has been replaced
	founders  []string             // their run IDs
	decided   bool                 // founders is final
	deciding  job
}

// server is what this Redlock knows of one server, from its start until it stops or is replaced.
type server struct {
	record
	node    int
	key     string    // of its record; empty until that has been read
	firstAt time.Time // when it first answered since it is in charge
	lastAt  time.Time // when it last voted on a lock

	refreshing job
	readAt     time.Time // when its record was read; zero if the server cannot vote until it is
	readErr    error     // why that has failed
	unwritten  bool      // the stored record needs renewing

	telling     job
	told        bool // its node has the record of the founders
	triedToTell bool // so votes no longer wait for that
}

// job is work on a goroutine of its own. It is nil while there is none, and closed when it ends.
type job chan struct{}

// start runs work, unless the job is under way. Both run under the guard's mutex.
func (g *Guard) start(j *job, work func()) {
	if *j == nil {
		*j = make(job)
		go func() {
			g.mu.Lock()
			defer g.mu.Unlock()
			work()
			close(*j)
			*j = nil
		}()
	}
}

// unlocked runs work, which does I/O, without the guard's mutex.
func (g *Guard) unlocked(work func()) {
	g.mu.Unlock()
	defer g.mu.Lock()
	work()
}

// await releases the guard's mutex until j has ended.
func (g *Guard) await(j job) {
	if j != nil {
		g.unlocked(func() { <-j })
	}
}

// New returns the guard for these nodes. It does no I/O.
func New(ctx context.Context, group *node.Group, prefix string, strict bool) *Guard {
	g := &Guard{ctx: ctx, group: group, prefix: prefix, strict: strict, noInfoAt: make([]time.Time, len(group.Servers))}
	for range group.Servers {
		g.servers = append(g.servers, map[string]*server{})
	}
	return g
}

// Asks implements [node.Guard].
func (g *Guard) Asks(i int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Since(g.noInfoAt[i]) >= refreshAfter
}

// Judge implements [node.Guard]. A node that cannot give INFO votes, unless the guard is strict.
func (g *Guard) Judge(i int, info node.Info, op *node.Op) (final func() error, doubt error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case info.Err != nil && g.strict:
		return nil, fmt.Errorf("%w: %w", node.ErrNoUptime, info.Err)
	case info.Err != nil:
		if time.Since(g.noInfoAt[i]) >= refreshAfter {
			g.noInfoAt[i] = time.Now()
		}
		return nil, nil
	}

	s := g.meet(i, info)
	if info.At.Sub(s.lastAt) >= refreshAfter { // the node may have failed over and back meanwhile
		s.readAt = time.Time{}
	}
	if doubt = g.doubt(s, info, op.MinUptime); s.key == "" {
		// Only a release takes this for the answer. It does not wait, and its lock came from another server.
		doubt = &node.GuardedError{TookOver: true}
	}
	age := info.At.Sub(s.readAt)
	mustRead := s.readAt.IsZero() || doubt != nil && age >= recheckAfter
	mustRenew := false
	if life := lifeFor(op.MinUptime); !op.ReadOnly {
		mustRenew = life > s.life || age >= refreshAfter || s.unwritten && age >= recheckAfter
		s.lastAt, s.life, s.unwritten = info.At, max(s.life, life), s.unwritten || mustRenew
	}
	if mustRead || mustRenew {
		g.start(&s.refreshing, func() { g.refresh(s, info, op) })
	}
	if !g.strict && !s.told && (doubt != nil || s.refreshing != nil) {
		g.start(&s.telling, func() { g.tellOfFounders(s, op) })
	}
	mayBeFounder := doubt != nil && s.telling != nil && !s.triedToTell
	if mustRead || mayBeFounder {
		return func() error { return g.decide(s, info, op.MinUptime) }, doubt
	}
	return nil, doubt
}

// decide is doubt, once the questions that can change it have been answered.
func (g *Guard) decide(s *server, info node.Info, minUptime int64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.await(s.refreshing); s.readAt.IsZero() {
		return cmp.Or(s.readErr, errReplaced)
	}
	if g.doubt(s, info, minUptime) != nil && !s.triedToTell {
		g.await(s.telling)
	}
	return g.doubt(s, info, minUptime)
}

// doubt returns a [*node.GuardedError] if s has no vote for a lock that needs minUptime.
func (g *Guard) doubt(s *server, info node.Info, minUptime int64) error {
	inCharge := max(info.Uptime-s.since, 0)
	if inCharge >= minUptime || !g.strict && (s.trusted || s.since == 0 && slices.Contains(g.founders, s.id)) {
		return nil
	}
	// Uptimes are whole seconds, so the server may have been in charge for a second less.
	since := info.At.Add(-time.Duration(inCharge-1) * time.Second)
	if s.firstAt.Before(since) {
		since = s.firstAt
	}
	return &node.GuardedError{Left: time.Duration(minUptime-inCharge) * time.Second, Since: since, TookOver: s.since > 0}
}

// meet returns the server that has just answered on node i.
func (g *Guard) meet(i int, info node.Info) *server {
	s := g.servers[i][info.ID]
	if s == nil {
		s = &server{record: record{id: strings.Clone(info.ID)}, node: i, firstAt: info.At}
		g.servers[i][s.id] = s
	}
	return s
}
