package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// The instructions that libseccomp and the prelude use.
const (
	opLoad    = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
	opAnd     = unix.BPF_ALU | unix.BPF_AND | unix.BPF_K
	opReturn  = unix.BPF_RET | unix.BPF_K
	opJump    = unix.BPF_JMP | unix.BPF_JA
	opEqual   = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	opAbove   = unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K
	opAtLeast = unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K
	opAnyBit  = unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K
)

// operand is what the accumulator holds: a word of seccomp_data, masked.
type operand struct{ offset, mask uint32 }

func whole(offset uint32) operand { return operand{offset, ^uint32(0)} }

// node is a decision: a verdict, or a test that leads to one of two others. Equal nodes are one pointer.
type node struct {
	op      uint16
	k       uint32
	operand operand
	yes, no *node
}

// shrink returns a program that gives the same verdicts in far fewer instructions, since the kernel's
// time to load one grows with its length. It runs the program for each architecture and each range
// of call numbers that the program cannot tell apart, keeps only the tests of arguments, and finds
// the range by binary search. A program with anything else in it comes back as it is.
func shrink(program code) code {
	s := shrinker{program: program, nodes: map[node]*node{}, followed: map[position]*node{}, understood: true}
	// Architecture 0 fails every test of the architecture, so following it finds all of them.
	root := s.forArch(0)
	for _, arch := range slices.Backward(slices.Clone(s.arches)) {
		root = s.test(opEqual, arch, whole(offsetArch), s.forArch(arch), root)
	}
	if !s.understood {
		return program
	}
	return emit(root)
}

type shrinker struct {
	program    code
	nodes      map[node]*node
	arches     []uint32
	understood bool

	// The call being followed, and what is known of it so far.
	arch, number uint32
	followed     map[position]*node
	// rangeEnd is the first higher number for which one of the tests so far could come out otherwise.
	rangeEnd uint64
}

type position struct {
	pc      int
	operand operand
}

func (s *shrinker) forArch(arch uint32) *node {
	const numbers = 1 << 32
	var firsts []uint32
	var outcomes []*node
	for first := uint64(0); first < numbers; first = s.rangeEnd {
		s.arch, s.number, s.rangeEnd = arch, uint32(first), numbers
		clear(s.followed)
		if outcome := s.follow(0, operand{}); len(outcomes) == 0 || outcome != outcomes[len(outcomes)-1] {
			firsts, outcomes = append(firsts, s.number), append(outcomes, outcome)
		}
	}
	return s.search(firsts, outcomes)
}

func (s *shrinker) search(firsts []uint32, outcomes []*node) *node {
	if len(outcomes) == 1 {
		return outcomes[0]
	}
	middle := len(outcomes) / 2
	return s.test(opAtLeast, firsts[middle], whole(offsetNumber), s.search(firsts[middle:], outcomes[middle:]), s.search(firsts[:middle], outcomes[:middle]))
}

// follow runs the program from pc for the current call, as far as that is known.
func (s *shrinker) follow(pc int, loaded operand) *node {
	for ; ; pc++ {
		instruction := s.program[pc]
		switch op, k := instruction.Code, instruction.K; {
		case op == opReturn:
			return s.intern(node{op: op, k: k})
		case op == opLoad:
			loaded = whole(k)
		case op == opAnd:
			loaded.mask &= k
		case op == opJump:
			pc += int(k)
		case loaded.offset > offsetArch && (op == opEqual || op == opAbove || op == opAtLeast || op == opAnyBit):
			here := position{pc, loaded}
			if s.followed[here] == nil {
				s.followed[here] = s.test(op, k, loaded, s.follow(pc+1+int(instruction.Jt), loaded), s.follow(pc+1+int(instruction.Jf), loaded))
			}
			return s.followed[here]
		case loaded == whole(offsetArch) && op == opEqual:
			if !slices.Contains(s.arches, k) {
				s.arches = append(s.arches, k)
			}
			pc += branch(instruction, s.arch == k)
		case loaded == whole(offsetNumber) && (op == opEqual || op == opAbove || op == opAtLeast):
			if s.number <= k {
				s.rangeEnd = min(s.rangeEnd, max(uint64(k), uint64(s.number)+1))
			}
			pc += branch(instruction, s.number == k && op != opAbove || s.number > k && op != opEqual)
		default:
			s.understood = false
			return nil
		}
	}
}

func branch(instruction unix.SockFilter, taken bool) int {
	if taken {
		return int(instruction.Jt)
	}
	return int(instruction.Jf)
}

func (s *shrinker) test(op uint16, k uint32, on operand, yes, no *node) *node {
	if yes == no {
		return yes
	}
	return s.intern(node{op, k, on, yes, no})
}

func (s *shrinker) intern(n node) *node {
	if s.nodes[n] == nil {
		s.nodes[n] = &n
	}
	return s.nodes[n]
}
