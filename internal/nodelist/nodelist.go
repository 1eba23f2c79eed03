// Package nodelist reads a list of nodes as people type it.
package nodelist

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Parse returns a client for each address or URL in list. The caller must close them, also
// those that come with an error.
//
// An error gives a bad entry's position and never its text, nor what a parser said
// about it: in a malformed list, any part may be a piece of a password.
func Parse(list string) (clients []redis.UniversalClient, err error) {
	entries := strings.Fields(strings.ReplaceAll(list, ",", " "))
	if len(entries) == 0 {
		return nil, errors.New("no nodes are listed")
	}
	var addrs []string
	for i, entry := range entries {
		u, err := parseURL(entry)
		if err != nil {
			return clients, fmt.Errorf("node %d of %d %w", i+1, len(entries), err)
		}
		addr := strings.ToLower(u.Host) + " " + u.Query().Get("master_name") // one Sentinel can watch several masters
		if j := slices.Index(addrs, addr); j >= 0 {
			return clients, fmt.Errorf("node %d of %d has the same address as node %d", i+1, len(entries), j+1)
		}
		client := newClient(u)
		if client == nil {
			return clients, fmt.Errorf("node %d of %d has a bad database number or query parameter", i+1, len(entries))
		}
		clients, addrs = append(clients, client), append(addrs, addr)
	}
	return clients, nil
}

// parseURL returns an entry as a URL with a port. It refuses what go-redis would misread in silence.
func parseURL(entry string) (*url.URL, error) {
	if strings.Trim(entry, `"'`) != entry {
		return nil, errors.New("has a quotation mark; write the list without any")
	}
	bare := !strings.Contains(entry, "://")
	if bare {
		entry = "redis://" + entry
	}
	u, err := url.Parse(entry)
	switch {
	case strings.Contains(entry, ";") && (err != nil || strings.Contains(u.Host+u.Path+u.RawQuery, ";")):
		return nil, errors.New("has a semicolon; separate nodes with commas or spaces, and query parameters with &")
	case bare && (err != nil || u.Port() == "" || entry != "redis://"+u.Host):
		return nil, errors.New("is neither host:port nor a redis:// or rediss:// URL")
	// An @ after the host means that a piece of the password was taken for the host. All after a # would be dropped.
	case err != nil || strings.Contains(u.Path+u.RawQuery, "@") || strings.Contains(entry, "#"):
		return nil, errors.New("is a malformed URL; percent-encode any punctuation in its password")
	case !slices.Contains([]string{"redis", "rediss", "redis+cluster", "rediss+cluster"}, u.Scheme):
		return nil, errors.New("has a scheme other than redis://, rediss://, redis+cluster:// or rediss+cluster://")
	case u.Hostname() == "":
		return nil, errors.New("has no host")
	case !validHost(u):
		return nil, errors.New("has a host that is no name, IPv4 address or IPv6 address in brackets")
	case lacksPassword(u):
		return nil, errors.New("has a user name but no password; a password follows a colon, as in redis://:PASSWORD@HOST")
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "6379"), 10, 16)
	if err != nil || port == 0 {
		return nil, errors.New("has a port outside 1 to 65535")
	}
	u.Host = net.JoinHostPort(u.Hostname(), strconv.FormatUint(port, 10))
	return u, nil
}

// newClient returns a client of the kind that u asks for, or nil if its database number or query is bad.
func newClient(u *url.URL) redis.UniversalClient {
	query, err := url.ParseQuery(u.RawQuery) // go-redis skips the parameters that this fails on
	var cluster bool
	switch u.Scheme, cluster = strings.CutSuffix(u.Scheme, "+cluster"); {
	case err != nil || hasHugeNumber(query):
	case cluster:
		// A cluster has only database 0, and go-redis would ignore another number.
		if o, err := redis.ParseClusterURL(u.String()); err == nil && strings.Trim(u.Path, "/0") == "" {
			return redis.NewClusterClient(o)
		}
	case query.Get("master_name") != "":
		// These options send commands to replicas, which grant no lock.
		if o, err := redis.ParseFailoverURL(u.String()); err == nil && !o.ReplicaOnly && !o.RouteByLatency && !o.RouteRandomly {
			return redis.NewFailoverClient(o)
		}
	default:
		if o, err := redis.ParseURL(u.String()); err == nil {
			return redis.NewClient(o)
		}
	}
	return nil
}

// lacksPassword finds redis://password@host. go-redis takes that for a user with no password, and
// unless told otherwise does not log in at all, which is right only for the default user.
func lacksPassword(u *url.URL) bool {
	_, hasPassword := u.User.Password()
	return !hasPassword && cmp.Or(u.User.Username(), "default") != "default" && !u.Query().Has("auth_empty_password")
}

var hostName = regexp.MustCompile(`^[\w.-]+$`)

func validHost(u *url.URL) bool {
	_, err := netip.ParseAddr(u.Hostname())
	return hostName.MatchString(u.Hostname()) || err == nil && strings.HasPrefix(u.Host, "[")
}

// hasHugeNumber finds the sizes that go-redis parses, and then panics on when it makes a pool.
func hasHugeNumber(query url.Values) bool {
	for name, values := range query {
		_, err := strconv.ParseInt(values[len(values)-1], 10, 26)
		if errors.Is(err, strconv.ErrRange) && !strings.HasSuffix(name, "name") && name != "password" {
			return true
		}
	}
	return false
}
