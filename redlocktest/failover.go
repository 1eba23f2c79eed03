package redlocktest

import (
	"bufio"
	"strconv"
	"time"

	"github.com/alicebob/miniredis/v2/proto"
)

// What a replica that lags has is kept in a database that no client uses, so its keys go on expiring.
const replicaDB = 1 << 20

// PauseReplication makes the node's replica miss all writes to database 0 from now on, so that the
// next [Node.Failover] loses them. It does nothing on a node that is stopped.
func (n *Node) PauseReplication() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.redis == nil || n.lagging {
		return
	}
	// A script copies all keys at one instant. In memory, none of these steps can fail.
	const script = `for _, key in ipairs(redis.call('keys', '*')) do redis.call('copy', key, key, 'db', ARGV[1]) end`
	c, _ := n.redis.Dial()
	defer c.Close()
	_ = proto.Write(c, []string{"eval", script, "0", strconv.Itoa(replicaDB)})
	_, _ = proto.Read(bufio.NewReader(c))
	n.lagging = true
}

// Failover moves the node's address to its replica, as a managed Redis does, and drops every
// connection. The replica has been up for long, and has all keys, except for the writes since
// [Node.PauseReplication]. It ends a [Node.Freeze], and does nothing on a node that is stopped.
//
// With the restart guard, new locks then wait for a TTL, while holds that are being renewed survive.
func (n *Node) Failover() {
	n.mu.Lock()
	m, lagging := n.redis, n.lagging
	n.redis = nil
	n.mu.Unlock()
	if m == nil {
		return
	}
	m.Close() // it keeps its keys
	if lagging {
		m.SwapDB(0, replicaDB)
		m.DB(replicaDB).FlushDB()
	}
	n.replace(startRedis(m, time.Now().Add(-initialUptime)))
}
