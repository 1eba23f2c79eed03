package guard

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/quorum"
)

const (
	// The nodes of a new set start within this time of each other.
	firstStart = time.Minute
	// The record of the founders outlasts a lock by this much. So it is still there for as
	// long as a node that restarted during the first start has no vote.
	recordMargin = 2 * firstStart
)

// Founders returns the run IDs of the founders. A Redlock decides on them once, by asking
// whether the set is new, which writes nothing. decided is false if no majority has answered within
// timeout, or if ctx ends first.
func (g *Guard) Founders(ctx context.Context, timeout time.Duration) (ids []string, decided bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.decided {
		if g.deciding == nil {
			g.deciding = make(chan struct{})
			go g.askWhetherNew(timeout)
		}
		done := g.deciding
		g.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
		g.mu.Lock()
	}
	return g.founders, g.decided
}

// askWhetherNew waits for all nodes while the set looks new, since a slow one may show that it is not.
func (g *Guard) askWhetherNew(timeout time.Duration) {
	ctx, cancel := context.WithTimeout(g.ctx, timeout)
	defer cancel()
	results := make(chan report, len(g.servers))
	for i, s := range g.servers {
		go func() { results <- report{i, g.visit(ctx, s)} }()
	}
	var c reports
	majority := quorum.Majority(len(g.servers))
	for range g.servers {
		if r := <-results; len(r.servers) > 0 {
			c.add(r.servers, g.hasRestarted(r))
		}
		if c.nodes >= majority && !c.looksNew() {
			break
		}
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if g.decided = c.nodes >= majority; g.decided {
		g.founders = c.founders()
	}
	close(g.deciding)
	g.deciding = nil
}

// report is what one node said: one server, the shards of a cluster, or nothing.
type report struct {
	node    int
	servers []server
}

type server struct {
	id         string // empty if it cannot give INFO
	started    time.Time
	loadedKeys bool // from disk, when it started
	hasRecord  bool
	record     []string
}

func (g *Guard) visit(ctx context.Context, s node.Server) (servers []server) {
	masters, _ := s.Masters(ctx) // an error leaves none, so the node has not answered
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, master := range masters {
		wg.Go(func() {
			if found, err := g.question(ctx, master); err == nil {
				mu.Lock()
				defer mu.Unlock()
				servers = append(servers, found)
			}
		})
	}
	wg.Wait()
	return servers
}

func (g *Guard) question(ctx context.Context, master redis.UniversalClient) (server, error) {
	replies, err := node.Query(ctx, master, map[string][]any{
		"record": {"get", g.key}, "server": {"info", "server"}, "persistence": {"info", "persistence"},
	})
	if err != nil {
		return server{}, err
	}
	run := node.ParseInfo(replies["server"].Result())
	record, err := replies["record"].Text()
	persistence, _ := replies["persistence"].Text()
	loaded := node.InfoField(persistence, "rdb_last_load_keys_loaded:") // from Redis 7
	return server{
		id: run.ID, started: time.Now().Add(-time.Duration(run.Uptime) * time.Second),
		loadedKeys: loaded != "" && loaded != "0", hasRecord: err == nil, record: strings.Fields(record),
	}, nil
}

// hasRestarted reports whether a run that has voted on the node is gone.
func (g *Guard) hasRestarted(r report) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for id := range g.nodes[r.node].runs {
		if !slices.ContainsFunc(r.servers, func(s server) bool { return s.id == id }) {
			return true
		}
	}
	return false
}

// reports is what the nodes have said so far.
type reports struct {
	nodes     int
	servers   []server
	restarted bool // this Redlock has seen a node restart
}

func (c *reports) add(servers []server, restarted bool) {
	c.nodes++
	c.servers, c.restarted = append(c.servers, servers...), c.restarted || restarted
}

// looksNew reports whether nothing shows that the nodes have ever held a lock that they have lost.
func (c *reports) looksNew() bool {
	var starts []time.Time
	for _, s := range c.servers {
		if s.hasRecord || s.loadedKeys {
			return false
		}
		if s.id != "" {
			starts = append(starts, s.started)
		}
	}
	slices.SortFunc(starts, time.Time.Compare)
	return !c.restarted && (len(starts) == 0 || starts[len(starts)-1].Sub(starts[0]) <= firstStart)
}

// founders returns all servers if the set looks new, and otherwise those that a record lists.
// After a restart no record is believed: a process that missed it may have written that.
func (c *reports) founders() (ids []string) {
	isNew := c.looksNew()
	for _, s := range c.servers {
		if isNew && s.id != "" {
			ids = append(ids, s.id)
		} else if !c.restarted {
			ids = append(ids, s.record...)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// record stores the founders on a node that has no record, even if there are none, so that a
// process that starts later knows that the set is not new. It makes the record outlast a lock
// that needs minUptime. A refusal that will last, as by the ACL, is no error.
func (g *Guard) record(ctx context.Context, s node.Server, founders []string, minUptime int64) error {
	life := minUptime*1000 + recordMargin.Milliseconds()
	replies, err := node.Query(ctx, s.Client, map[string][]any{
		"set": {"set", g.key, strings.Join(founders, " "), "nx", "px", life}, "pttl": {"pttl", g.key},
	})
	if err != nil {
		return err
	}
	if err := replies["set"].Err(); !errors.Is(err, redis.Nil) && !node.Permanent(err) {
		return err // nil if the record is new
	}
	if left, _ := replies["pttl"].Int64(); left < life { // 0 if the ACL denies PTTL
		_, err = node.Query(ctx, s.Client, map[string][]any{"pexpire": {"pexpire", g.key, life}})
	}
	return err
}
