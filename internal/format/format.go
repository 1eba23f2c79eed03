// Package format defines the names and values that are stored in Redis.
// Releases run side by side on the same nodes, so none of it may change.
package format

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	// IDLen is the number of random hex digits with which a token begins.
	IDLen = 32
	// MaxOwner is the longest owner label, in bytes.
	MaxOwner = 256
	// MaxToken is the longest token, in bytes.
	MaxToken = IDLen + 1 + MaxOwner

	// ReadersValue is the value of a lock's key while it has readers.
	ReadersValue = "00000000000000000000000000000000:readers"
	// MinHoldID replaces a token's digits when its release leaves a minimum hold.
	MinHoldID = "00000000000000000000000000000001"
	// RevokedID replaces a token's digits when it is revoked.
	RevokedID = "00000000000000000000000000000002"
	// ReaderSuffix turns a Redlock's channel into that of its readers.
	ReaderSuffix = ":read"

	maxKey   = 4096
	reserved = ":redlock:"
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

// ReadersKey names the sorted set of key's readers, scored by their expiry.
func ReadersKey(key string) string { return companion(key, "readers") }

// WriterKey names the waiting writer's key. It holds the channel of the oldest writer that waits
// for key's readers, and keeps new readers out.
func WriterKey(key string) string { return companion(key, "writer") }

// SlotKey names the lock that is one permit of the semaphore key.
func SlotKey(key string, slot int) string { return companion(key, "slot:"+strconv.Itoa(slot)) }

// ParseSlotKey is the inverse of SlotKey.
func ParseSlotKey(slotKey string) (key string, slot int, ok bool) {
	key, rest, found := strings.Cut(slotKey, reserved+"slot:")
	digits, _, _ := strings.Cut(rest, "{")
	slot, err := strconv.Atoi(digits)
	return key, slot, found && err == nil && slot >= 0
}

// SlotQueueKey names the sorted set of those who wait for a permit of key.
func SlotQueueKey(key string) string { return companion(key, "slots") }

// ReceiptKey names the proof that the hold with the giver's token has been adopted.
func ReceiptKey(key, giver string) string { return companion(key, "adopted:"+giver[:IDLen]) }

// companion stays under key's ACL prefix and in its hash slot.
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

// FoundersKey names the record of the servers with which a set of nodes first started.
func FoundersKey(prefix string) string { return prefix + reserved + "founders" }

// ServerKey names the record of the server that is in charge of a node. A cluster has one on each
// shard, and n moves it to another slot.
func ServerKey(prefix string, n int) string {
	if n == 0 {
		return prefix + reserved + "server"
	}
	return prefix + reserved + "server:" + strconv.Itoa(n)
}

// NewChannel returns a new name for the channel on which one Redlock is woken.
func NewChannel(prefix string) string { return prefix + reserved + "wake:" + NewToken("") }

// NewToken returns 128 random bits in hex, then a colon and the owner, if any.
func NewToken(owner string) string {
	var raw [IDLen / 2]byte
	var id [IDLen]byte
	_, _ = rand.Read(raw[:]) // documented never to fail
	hex.Encode(id[:], raw[:])
	if owner == "" {
		return string(id[:])
	}
	return string(id[:]) + ":" + owner
}

// Kind says what the value of a lock's key stands for.
type Kind uint8

// The kinds. MinHold and Revoked are markers: what is left of a token, with its owner label.
const (
	Foreign Kind = iota // not written by this library
	Token
	Readers
	MinHold
	Revoked
)

// KindOf returns the kind of a value.
func KindOf(value string) Kind {
	switch id, _, _ := strings.Cut(value, ":"); {
	case len(id) != IDLen || strings.Trim(id, "0123456789abcdef") != "" || len(value) > MaxToken:
		return Foreign
	case value == ReadersValue:
		return Readers
	case id == MinHoldID:
		return MinHold
	case id == RevokedID:
		return Revoked
	}
	return Token
}

// Revoke returns the marker that replaces a token when it is revoked.
func Revoke(token string) string { return RevokedID + token[IDLen:] }

// Owner returns the label in a token or a marker, and "" for any other value.
func Owner(value string) string {
	if kind := KindOf(value); kind == Foreign || kind == Readers {
		return ""
	}
	_, owner, _ := strings.Cut(value, ":")
	return owner
}

const ticketPrefix = "redlock1."

// Ticket returns the text with which another process adopts the hold with this token.
func Ticket(key, token string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return ticketPrefix + encode([]byte(key)) + "." + encode([]byte(token))
}

// ParseTicket returns the token in a ticket for key. Its errors do not quote the ticket.
func ParseTicket(key, ticket string) (token string, err error) {
	encodedKey, encodedToken, _ := strings.Cut(strings.TrimPrefix(ticket, ticketPrefix), ".")
	// Whatever does not decode does not encode to the same ticket either.
	itsKey, _ := base64.RawURLEncoding.DecodeString(encodedKey)
	itsToken, _ := base64.RawURLEncoding.DecodeString(encodedToken)
	switch token = string(itsToken); {
	case Ticket(string(itsKey), token) != ticket || KindOf(token) != Token:
		return "", errors.New("the ticket is malformed")
	case string(itsKey) != key:
		return "", errors.New("the ticket is for another name or key prefix")
	}
	return token, nil
}
