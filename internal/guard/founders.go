package guard

import (
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/lua"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/quorum"
)

// The servers with which a new set of nodes first starts are its founders. They have lost nothing,
// and if they had no vote, no lock would work for a TTL. A set is new if nothing shows that it has
// been used, so a Redlock leaves a record of the founders on every server that it meets.

const (
	firstStart = time.Minute         // the founders start within this time
	longLife   = 30 * 24 * time.Hour // of a record that must outlast any lock
)

// tellOfFounders decides who the founders are, unless that is known, and leaves their record on
// s's node, even if there are none. If the nodes do not answer, a later vote has it try again.
func (g *Guard) tellOfFounders(s *server, op *node.Op) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.await(s.reading); !g.decided { // the record may show that a server has been replaced
		g.start(&g.deciding, func() { g.findFounders(node.QueryTimeout(op.Timeout)) })
		g.await(g.deciding)
	}
	if g.decided && !op.ReadOnly {
		key, founders := format.FoundersKey(g.prefix), strings.Join(g.founders, " ")
		g.mu.Unlock()
		reply := g.group.AskOne(g.ctx, s.node, key, foundersScript.Call(1, key, founders, longLife.Milliseconds()), op.Timeout)
		g.mu.Lock()
		stored, _ := reply.Value.(string)
		s.toldOfFounders, s.takenForAFounder = reply.Err == nil || node.Denied(reply.Err), strings.Contains(stored, s.id)
	}
	s.triedFounders = s.triedFounders || !op.ReadOnly
}

// KEYS: record. ARGV: the founders, its life. It returns the record that the node has.
var foundersScript = node.NewScript(lua.Call + `
local founders = call('get', KEYS[1]) or ARGV[1]
call('set', KEYS[1], founders, 'px', ARGV[2])
return founders`)

// findFounders asks the nodes whether the set is new. A majority can show that it is not. To show
// that it is, all must answer or refuse the connection, since a silent one may have the locks that
// the others have lost.
func (g *Guard) findFounders(timeout time.Duration) {
	type result struct {
		starts []start
		err    error
	}
	results := make(chan result, len(g.group.Servers))
	for i := range g.group.Servers {
		go func() {
			starts, err := g.askHowItStarted(i, timeout)
			results <- result{starts, err}
		}()
	}

	var starts []start
	answered, silent := 0, len(g.group.Servers)
	for range g.group.Servers {
		r := <-results
		if starts = append(starts, r.starts...); r.err == nil {
			answered++
		}
		if r.err == nil || node.Refuses(r.err) {
			silent--
		}
		if answered >= quorum.Majority(len(g.group.Servers)) && g.decideFounders(starts, silent == 0) {
			return
		}
	}
}

// start is what a server says of its start.
type start struct {
	id       string // empty if it cannot give INFO
	at       time.Time
	wasUsed  bool     // it has a record of the founders, or has loaded keys from disk
	founders []string // in that record
}

// askHowItStarted asks node i's server, or each shard of a cluster.
func (g *Guard) askHowItStarted(i int, timeout time.Duration) (starts []start, err error) {
	key := format.FoundersKey(g.prefix)
	reply := g.group.AskOne(g.ctx, i, key, readScript.Call(1, key), timeout)
	record, hasRecord := reply.Value.(string)
	for _, key := range g.recordKeys(i) {
		command := node.Command{Args: []any{"info", "persistence"}}
		if g.group.Servers[i].Cluster {
			command.Args = []any{"eval", node.InfoScript, 1, key, "persistence"}
		}
		if reply.Server != nil { // the node has not failed
			reply = g.group.AskOne(g.ctx, i, key, command, timeout)
		}
		if reply.Server == nil {
			return starts, reply.Err
		}
		info, _ := reply.Value.(string)
		loaded := node.InfoField(info, "rdb_last_load_keys_loaded:") + node.InfoField(info, "rdb_last_load_keys_expired:") // from Redis 7
		starts = append(starts, start{
			id: reply.Server.ID, at: reply.Server.At.Add(-time.Duration(reply.Server.Uptime) * time.Second),
			wasUsed: hasRecord || strings.Trim(loaded, "0") != "", founders: strings.Fields(record),
		})
	}
	return starts, nil
}

// decideFounders reports whether these starts are enough to decide. complete means that no node is silent.
func (g *Guard) decideFounders(starts []start, complete bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.sawChange: // no record is believed, since a process that missed the change may have written it
	case slices.ContainsFunc(starts, func(s start) bool { return s.wasUsed }):
		for _, s := range starts {
			g.founders = append(g.founders, s.founders...)
		}
		g.founders = slices.Compact(slices.Sorted(slices.Values(g.founders)))
	case complete:
		g.founders = firstToStart(starts)
	default:
		return false
	}
	g.decided = true
	return true
}

// firstToStart returns the oldest servers, if they started within a minute and the next one over a
// minute after them. Starts that follow each other for longer look like a rolling restart.
func firstToStart(starts []start) (ids []string) {
	starts = slices.DeleteFunc(starts, func(s start) bool { return s.id == "" })
	slices.SortFunc(starts, func(a, b start) int { return a.at.Compare(b.at) })
	for i, s := range starts {
		if i > 0 && s.at.Sub(starts[i-1].at) > firstStart {
			break
		}
		if s.at.Sub(starts[0].at) > firstStart {
			return nil
		}
		ids = append(ids, s.id)
	}
	slices.Sort(ids)
	return ids
}
