package testenv

import (
	"os"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Require skips the test if there is no server to start. In CI, or if
// REDLOCK_TEST_SERVER names one, it fails the test.
func Require(tb testing.TB) {
	tb.Helper()
	switch _, err := Binary(); {
	case err == nil:
	case os.Getenv("CI") != "" || os.Getenv("REDLOCK_TEST_SERVER") != "":
		tb.Fatalf("needs a Redis server: %v", err)
	default:
		tb.Skipf("needs a Redis server: %v", err)
	}
}

// Servers starts n servers for the length of the test.
func Servers(tb testing.TB, n int, args ...string) []*Server {
	tb.Helper()
	Require(tb)
	servers := make([]*Server, n)
	for i := range servers {
		s, err := StartServer(args...)
		if err != nil {
			tb.Fatal(err)
		}
		tb.Cleanup(s.Close)
		servers[i] = s
	}
	return servers
}

// Replicated starts a pair and a link to its master for the length of the test.
func Replicated(tb testing.TB, args ...string) (*Pair, *Link) {
	tb.Helper()
	Require(tb)
	p, err := StartPair(args...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(p.Close)
	l, err := p.StartLink()
	if err != nil {
		tb.Fatal(err)
	}
	return p, l
}

// Links starts a link to each server for the length of the test, and returns
// their addresses too.
func Links(tb testing.TB, servers []*Server) (links []*Link, addrs []string) {
	tb.Helper()
	for _, s := range servers {
		l, err := StartLink(s.Addr)
		if err != nil {
			tb.Fatal(err)
		}
		tb.Cleanup(l.Close)
		links, addrs = append(links, l), append(addrs, l.Addr)
	}
	return links, addrs
}

// Clients is NewClients for the length of the test.
func Clients(tb testing.TB, addrs []string) []*redis.Client {
	clients := NewClients(addrs)
	tb.Cleanup(func() {
		for _, c := range clients {
			_ = c.Close()
		}
	})
	return clients
}
