package guard

import (
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/format"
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
	if g.await(s.refreshing); !g.decided { // the record may show that a server has been replaced
		g.start(&g.deciding, func() { g.findFounders(node.QueryTimeout(op.Timeout)) })
		g.await(g.deciding)
	}
	if g.decided && !op.ReadOnly {
		var err error
		key := format.FoundersKey(g.prefix)
		command := foundersScript.Call(1, key, strings.Join(g.founders, " "), longLife.Milliseconds())
		g.unlocked(func() { err = g.group.AskOne(g.ctx, s.node, key, command, op.Timeout).Err })
		s.told = err == nil || node.Denied(err)
	}
	s.triedToTell = s.triedToTell || !op.ReadOnly
}

// KEYS: record. ARGV: the founders, its life. It keeps a record that is there.
var foundersScript = node.NewScript(`return redis.call('set', KEYS[1], redis.call('get', KEYS[1]) or ARGV[1], 'px', ARGV[2])`)

// findFounders asks the nodes whether the set is new. A majority can show that it is not. To show
// that it is, all must answer or refuse the connection, since a silent one may have the locks that
// the others have lost.
func (g *Guard) findFounders(timeout time.Duration) {
	type result struct {
		starts []startup
		err    error
	}
	results := make(chan result, len(g.group.Servers))
	for i := range g.group.Servers {
		go func() {
			starts, err := g.askHowItStarted(i, timeout)
			results <- result{starts, err}
		}()
	}

	var starts []startup
	answered, refused, all := 0, 0, len(g.group.Servers)
	for n := 0; n < all && !g.decided; n++ {
		var r result
		g.unlocked(func() { r = <-results })
		if starts = append(starts, r.starts...); r.err == nil {
			answered++
		} else if node.Refuses(r.err) {
			refused++
		}
		if answered >= quorum.Majority(all) {
			g.founders, g.decided = g.foundersOf(starts, answered+refused == all)
		}
	}
}

// startup is what a server says of its start.
type startup struct {
	id       string // empty if it cannot give INFO
	at       time.Time
	wasUsed  bool     // it has a record of the founders, or has loaded keys from disk
	founders []string // in that record
}

// askHowItStarted asks node i's server, or each shard of a cluster.
func (g *Guard) askHowItStarted(i int, timeout time.Duration) (starts []startup, err error) {
	key := format.FoundersKey(g.prefix)
	reply := g.group.AskOne(g.ctx, i, key, readScript.Call(1, key), timeout)
	record, hasRecord := reply.Value.(string)
	failed := func(r node.Reply) bool { // a server that denies a command, or cannot give INFO, has answered
		return r.Server == nil || r.Err != nil && !node.Denied(r.Err) && r.Server.Err == nil
	}
	for _, key := range g.recordKeys(i) {
		command := node.Command{Args: []any{"info", "persistence"}}
		if g.group.Servers[i].Cluster {
			command.Args = []any{"eval", node.InfoScript, 1, key, "persistence"}
		}
		if !failed(reply) {
			reply = g.group.AskOne(g.ctx, i, key, command, timeout)
		}
		if failed(reply) {
			return starts, reply.Err
		}
		info, _ := reply.Value.(string)
		loaded := node.InfoField(info, "rdb_last_load_keys_loaded:") + node.InfoField(info, "rdb_last_load_keys_expired:") // from Redis 7
		starts = append(starts, startup{
			id: reply.Server.ID, at: reply.Server.At.Add(-time.Duration(reply.Server.Uptime) * time.Second),
			wasUsed: hasRecord || strings.Trim(loaded, "0") != "", founders: strings.Fields(record),
		})
	}
	return starts, nil
}

// foundersOf returns the founders, if these starts are enough to decide. complete means that no node is silent.
func (g *Guard) foundersOf(starts []startup, complete bool) (ids []string, decided bool) {
	switch {
	case g.sawChange: // no record is believed, since a process that missed the change may have written it
		return nil, true
	case slices.ContainsFunc(starts, func(s startup) bool { return s.wasUsed }):
		for _, s := range starts {
			ids = append(ids, s.founders...)
		}
		return slices.Compact(slices.Sorted(slices.Values(ids))), true
	case complete:
		return firstToStart(starts), true
	}
	return nil, false
}

// firstToStart returns the oldest servers, if they started within a minute and the next one over a
// minute after them. Starts that follow each other for longer look like a rolling restart.
func firstToStart(starts []startup) (ids []string) {
	starts = slices.DeleteFunc(starts, func(s startup) bool { return s.id == "" })
	slices.SortFunc(starts, func(a, b startup) int { return a.at.Compare(b.at) })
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
