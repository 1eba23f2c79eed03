// Package model searches every state of a small model of one lock for two holders. The model
// has three nodes and two tokens, and leaves every verdict to the real rules in internal/quorum.
// Which votes the restart guard counts is modelled here. With a TTL of two ticks it takes about
// a minute, and with more far longer:
//
//	go test ./internal/test/model -ttl 2
//
// It allows more than the library does, which keeps it small: any command that a client may
// have sent can reach any node at any later time, and any number of times. It leaves out
// clock drift, fences, readers, handoffs and the nodes that vote although they have just started.
//
// The search runs on one goroutine, so the race detector would only slow it down, and skips it.
package model
