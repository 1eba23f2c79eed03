package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/lua"
	"github.com/redlock/redlock/internal/node"
)

// record says which server is in charge of a node, or of a cluster's shard. It is an ordinary key,
// so a replica inherits it, and a server that finds another's record has just taken over.
//
// It expires when nobody locks. A failover then delays nobody, since there is no hold to lose.
type record struct {
	id      string // the server's run ID
	since   int64  // its uptime when it took over, or 0 if it has been in charge from its start
	life    int64  // the seconds for which the record lasts after it is renewed
	trusted bool   // Trust has ended its wait
}

// lifeFor returns the life of a record that outlasts a lock, also one taken just before the record is due for renewal.
func lifeFor(minUptime int64) int64 { return minUptime + int64(2*refreshAfter/time.Second) }

// learn updates what is known of s from the record under key, which is zero if there is none.
func (g *Guard) learn(s *server, key string, stored record, info node.Info) {
	before, tookOver := s.since, stored.id != "" && stored.id != s.id
	if stored.id == s.id {
		s.since, s.trusted = max(s.since, stored.since), stored.trusted
	}
	// A server that inherits no record has taken over too, if this Redlock has locked on another one
	// in its place, at a time when it seems to have been in charge, and so lately that a hold may be left.
	for _, previous := range g.servers[s.node] {
		if previous != s && previous.key == key {
			ago, surelyInCharge := info.At.Sub(previous.lastAt).Seconds(), info.Uptime-s.since-1
			if ago < float64(surelyInCharge) && ago < float64(previous.life) && (g.strict || !s.trusted) {
				tookOver = true
			}
			g.sawChange = true
			delete(g.servers[s.node], previous.id)
		}
	}
	if tookOver {
		s.since, s.trusted = max(info.Uptime, 1), false
	}
	if s.since != before && s.key != "" { // it has been in charge before, and is again
		s.firstAt = info.At
	}
	s.key, s.life = key, max(s.life, stored.life)
}

var errReplaced = errors.New("another server has taken over since it answered")

// refresh reads the record of s, which has answered op with this info, and renews it if that is due.
func (g *Guard) refresh(s *server, info node.Info, op *node.Op) {
	var key string
	var stored record
	var err error
	timeout := max(op.Timeout, time.Until(op.Deadline))
	g.unlocked(func() { key, stored, info, err = g.find(s.node, info, op.Key, timeout) })
	if s.readErr = err; err != nil {
		return
	}
	g.learn(s, key, stored, info)
	s.unwritten = s.unwritten || stored.id != s.id && !op.ReadOnly
	// A Lock may ask for a longer life during a write.
	for s.unwritten && err == nil {
		renewed := s.record
		renewed.trusted = false // the script keeps that
		g.unlocked(func() { err = g.write(g.ctx, s.node, key, renewed, timeout) })
		s.unwritten = s.life > renewed.life || err != nil && !node.Denied(err)
	}
	s.readAt = info.At
}

// find reads the record of the server that has answered for lock, and returns newer info of it.
func (g *Guard) find(i int, voter node.Info, lock string, timeout time.Duration) (key string, stored record, info node.Info, err error) {
	// On a cluster the lock's slot may have moved, so the other shards are asked after its own.
	own := g.group.Servers[i].MasterFor(lock)
	for _, askOwn := range []bool{true, false} {
		for master, key := range g.recordKeys(i) {
			if (master == own) != askOwn {
				continue
			}
			stored, info, err := g.read(g.ctx, i, key, timeout)
			if node.Denied(err) { // the ACL forbids the key, so there is no record
				return key, record{}, voter, nil
			} else if err != nil || info.ID == voter.ID {
				return key, stored, info, err
			}
		}
	}
	return "", stored, info, errReplaced
}

// read returns the record under key, and the server that has it.
func (g *Guard) read(ctx context.Context, i int, key string, timeout time.Duration) (stored record, info node.Info, err error) {
	// A script goes to a cluster's master, where a GET may go to a replica.
	reply := g.group.AskOne(ctx, i, key, readScript.Call(1, key), timeout)
	if reply.Err != nil {
		return stored, info, reply.Err
	}
	text, _ := reply.Value.(string)
	_, _ = fmt.Sscan(text, &stored.id, &stored.since, &stored.life, &stored.trusted)
	return stored, *reply.Server, reply.Server.Err
}

func (g *Guard) write(ctx context.Context, i int, key string, r record, timeout time.Duration) error {
	return g.group.AskOne(ctx, i, key, writeScript.Call(1, key, r.id, r.since, r.life, r.trusted, longLife.Milliseconds()), timeout).Err
}

var readScript = node.NewScript(`return redis.call('get', KEYS[1])`)

// KEYS: record. ARGV: its four fields, and its life in ms if it is trusted, since the wait that
// Trust ends can be of any length. Clients write side by side, so it keeps what they have learned.
var writeScript = node.NewScript(lua.Call + `
local id, since, life, trusted = string.match(call('get', KEYS[1]) or '', '^(%S+) (%d+) (%d+) ([01])$')
if id ~= ARGV[1] or tonumber(ARGV[2]) > tonumber(since) then since, trusted = ARGV[2], '0' end
if not life or tonumber(ARGV[3]) > tonumber(life) then life = ARGV[3] end
if ARGV[4] == '1' then trusted = '1' end
return call('set', KEYS[1], table.concat({ARGV[1], since, life, trusted}, ' '), 'px', trusted == '1' and ARGV[5] or life .. '000')`)

// recordKeys yields each master of node i, with the key of its record. On a cluster, that is the
// first of a series of keys that is in one of its slots. It does no I/O.
func (g *Guard) recordKeys(i int) iter.Seq2[*redis.Client, string] {
	return g.group.Servers[i].Shards(func(n int) string { return format.ServerKey(g.prefix, n) })
}

// Trust ends the wait of node i's server, or of all its shards, for every client.
func (g *Guard) Trust(ctx context.Context, i int, timeout time.Duration) (err error) {
	// A new cluster client learns of the shards with the first key's command, and so may get that key twice.
	for _, key := range g.recordKeys(i) {
		err = cmp.Or(err, g.trust(ctx, i, key, timeout))
	}
	return err
}

func (g *Guard) trust(ctx context.Context, i int, key string, timeout time.Duration) error {
	stored, info, err := g.read(ctx, i, key, timeout)
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.meet(i, info)
	g.learn(s, key, stored, info)
	trusted := s.record
	trusted.trusted = true
	g.unlocked(func() { err = g.write(ctx, i, key, trusted, timeout) })
	s.trusted = s.trusted || err == nil
	return err
}
