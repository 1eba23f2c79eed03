// Package format defines the names and values that are stored in Redis.
// Releases run side by side on the same nodes, so none of it may change.
package format

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

const (
	// MaxOwner is the longest owner label, in bytes.
	MaxOwner = 256
	// MaxToken is the longest token, in bytes.
	MaxToken = idLen + 1 + MaxOwner

	maxKey   = 4096
	reserved = ":redlock:"
	idLen    = 32
)

// CheckKey says why prefix + name cannot be a lock's key, if it cannot.
func CheckKey(prefix, name string, cluster bool) error {
	key := prefix + name
	switch {
	case name == "":
		return errors.New("the name is empty")
	case len(key) > maxKey:
		return fmt.Errorf("key prefix and name are longer than %d bytes", maxKey)
	case strings.Contains(key, reserved):
		return fmt.Errorf("key prefix and name must not contain %q", reserved)
	case cluster && hasBraces(key) && !hasHashTag(key):
		return errors.New("with a cluster client, braces in the name must form a hash tag")
	}
	return nil
}

// QueueKey names the sorted set of those who wait for key.
func QueueKey(key string) string { return companion(key, "queue") }

// FenceKey names the counter that holds key's highest fence.
func FenceKey(key string) string { return companion(key, "fence") }

// companion stays under key's ACL prefix and in its cluster slot.
func companion(key, kind string) string {
	if hasBraces(key) {
		return key + reserved + kind
	}
	return key + reserved + kind + "{" + key + "}"
}

func hasBraces(key string) bool { return strings.ContainsAny(key, "{}") }

func hasHashTag(key string) bool {
	_, rest, _ := strings.Cut(key, "{")
	return strings.IndexByte(rest, '}') > 0
}

// NewChannel returns a new name for the channel on which one Redlock is woken.
func NewChannel(prefix string) string { return prefix + reserved + "wake:" + NewToken("") }

// NewToken returns 128 random bits in hex, then a colon and the owner, if any.
func NewToken(owner string) string {
	var raw [idLen / 2]byte
	var id [idLen]byte
	_, _ = rand.Read(raw[:]) // documented never to fail
	hex.Encode(id[:], raw[:])
	if owner == "" {
		return string(id[:])
	}
	return string(id[:]) + ":" + owner
}

// Owner returns the label in a token, and "" for any other value.
func Owner(token string) string {
	id, owner, _ := strings.Cut(token, ":")
	if _, err := hex.DecodeString(id); err != nil || len(id) != idLen {
		return ""
	}
	return owner
}
