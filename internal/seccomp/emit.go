package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// emitter writes a program from its end to its start, so that every jump's target is known. A place
// is an index into the reversed program.
type emitter struct {
	reversed code
	// tests has each node's test, and loads the instruction before it that fetches its operand.
	tests, loads map[*node]int
	// needsLoad: some path reaches the node with something else in the accumulator.
	needsLoad map[*node]bool
	// nearest has the latest instruction that does what the one at a place does.
	nearest map[int]int
}

func emit(root *node) code {
	e := emitter{tests: map[*node]int{}, loads: map[*node]int{}, needsLoad: map[*node]bool{root: true}, nearest: map[int]int{}}
	e.findLoads(root, map[*node]bool{})
	e.place(root)
	slices.Reverse(e.reversed)
	return e.reversed
}

func (e *emitter) findLoads(n *node, seen map[*node]bool) {
	if n.op == opReturn || seen[n] {
		return
	}
	seen[n] = true
	for _, next := range []*node{n.yes, n.no} {
		e.needsLoad[next] = e.needsLoad[next] || next.operand != n.operand
		e.findLoads(next, seen)
	}
}

func (e *emitter) add(instruction unix.SockFilter) int {
	e.reversed = append(e.reversed, instruction)
	return len(e.reversed) - 1
}

func (e *emitter) place(n *node) {
	if _, placed := e.tests[n]; placed {
		return
	}
	if n.op == opReturn {
		e.tests[n] = e.add(unix.SockFilter{Code: opReturn, K: n.k})
		e.loads[n] = e.tests[n]
		return
	}
	e.place(n.yes)
	e.place(n.no)
	yes, no := e.reach(n, n.yes), e.reach(n, n.no)
	last := len(e.reversed) - 1
	e.tests[n] = e.add(unix.SockFilter{Code: n.op, K: n.k, Jt: uint8(last - yes), Jf: uint8(last - no)})
	if e.needsLoad[n] {
		if n.operand.mask != ^uint32(0) {
			e.add(unix.SockFilter{Code: opAnd, K: n.operand.mask})
		}
		e.loads[n] = e.add(unix.SockFilter{Code: opLoad, K: n.operand.offset})
	}
}

// reach returns a place that leads on to the node to, and that the test of from can jump to.
func (e *emitter) reach(from, to *node) int {
	const shortJump = 254 // one less than the most, since the other branch may add an instruction
	target := e.loads[to]
	if to.operand == from.operand {
		target = e.tests[to]
	}
	near := max(target, e.nearest[target])
	if len(e.reversed)-1-near <= shortJump {
		return near
	}
	if to.op == opReturn {
		e.nearest[target] = e.add(e.reversed[target])
	} else {
		e.nearest[target] = e.add(unix.SockFilter{Code: opJump, K: uint32(len(e.reversed) - 1 - target)})
	}
	return e.nearest[target]
}
