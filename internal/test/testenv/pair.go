package testenv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A replica is filled at once, and through no file that a restart would then load.
var replicationArgs = []string{"--repl-diskless-sync", "yes", "--repl-diskless-sync-delay", "0", "--repl-diskless-load", "swapdb"}

// Pair is a master with a real replica, as a managed Redis is. Its links stand for the
// service's address. A failover that loses writes is Sync, Detach, those writes and FailOver.
type Pair struct {
	args   []string
	master atomic.Pointer[Server]

	mu      sync.Mutex // guards these, and is held throughout a failover
	replica *Server
	links   []*Link
}

// StartPair starts two servers with these further arguments. The caller must call Close.
func StartPair(args ...string) (*Pair, error) {
	p := &Pair{args: slices.Concat(replicationArgs, args)}
	master, err := StartServer(p.args...)
	if err != nil {
		return nil, err
	}
	p.master.Store(master)
	if err := p.startReplica(); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// startReplica gives the order as a command and not as an argument, so that a server
// that has been promoted restarts as a master.
func (p *Pair) startReplica() error {
	replica, err := StartServer(p.args...)
	if err != nil {
		return err
	}
	p.replica = replica
	return p.Master().lead(replica)
}

// Master returns the server that is the master now.
func (p *Pair) Master() *Server { return p.master.Load() }

// StartLink starts a link that always leads to the master. The pair closes it.
func (p *Pair) StartLink() (*Link, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l, err := StartLink(p.Master().Addr)
	if err == nil {
		p.links = append(p.links, l)
	}
	return l, err
}

// NewClient returns a client that reaches the master of the moment past the links.
func (p *Pair) NewClient() *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr: p.Master().Addr,
		Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, p.Master().Addr)
		},
	})
}

// Sync waits until the replica's INFO shows minUptime, and it has all that the master
// had by then. It undoes Detach, and gives up after 30 s more.
func (p *Pair) Sync(ctx context.Context, minUptime time.Duration) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, minUptime+30*time.Second)
	defer cancel()
	if err := p.Master().lead(p.replica); err != nil {
		return err
	}
	master, replica := p.Master().client(), p.replica.client()
	defer func() { _, _ = master.Close(), replica.Close() }()

	var goal progress
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		switch has := readProgress(ctx, replica); {
		case !has.following || has.uptime < minUptime:
		case has.stream != goal.stream: // at first, and if the master has restarted
			goal = readProgress(ctx, master)
		case has.offset >= goal.offset:
			return nil
		}
	}
	return fmt.Errorf("the replica did not catch up: %w", ctx.Err())
}

// Detach makes the replica miss all writes from now on.
func (p *Pair) Detach() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.replica.replicaOf("no", "one")
}

// FailOver promotes the replica with whatever it has, moves the links, which drops their
// connections, kills the old master and starts a new replica.
func (p *Pair) FailOver() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.replica.replicaOf("no", "one"); err != nil {
		return err
	}
	// The old master stops first, so that the two never serve at the same time. It is
	// killed afterwards, since on a busy machine that would prolong the outage.
	old := p.master.Swap(p.replica)
	old.Freeze()
	for _, l := range p.links {
		l.MoveTo(p.replica.Addr)
	}
	old.Close()
	return p.startReplica()
}

// Close ends the links and both servers.
func (p *Pair) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		l.Close()
	}
	p.Master().Close()
	if p.replica != nil {
		p.replica.Close()
	}
}

// progress is how far a server has come in a stream of replication.
type progress struct {
	stream    string
	offset    int64
	following bool // it is a replica, and connected to its master
	uptime    time.Duration
}

// readProgress returns the zero value if the server does not answer.
func readProgress(ctx context.Context, c *redis.Client) progress {
	info := c.InfoMap(ctx)
	offset, _ := strconv.ParseInt(info.Item("Replication", "master_repl_offset"), 10, 64)
	uptime, _ := time.ParseDuration(info.Item("Server", "uptime_in_seconds") + "s")
	return progress{
		stream: info.Item("Replication", "master_replid"), offset: offset,
		following: info.Item("Replication", "master_link_status") == "up", uptime: uptime,
	}
}

func (s *Server) client() *redis.Client { return redis.NewClient(&redis.Options{Addr: s.Addr}) }

// lead makes replica follow s, unless it does already.
func (s *Server) lead(replica *Server) error {
	return replica.replicaOf("127.0.0.1", strconv.Itoa(s.port.Number))
}

func (s *Server) replicaOf(host, port string) error {
	c := s.client()
	return errors.Join(c.Do(context.Background(), "replicaof", host, port).Err(), c.Close())
}
