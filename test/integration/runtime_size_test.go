package integration

import (
	"testing"
)

const garbageMaker = `public class Garbage {
	static byte[] last;
	public static void main(String[] args) {
		byte[] kept = new byte[20 << 20];
		for (int i = 0; i < 16000; i++) last = new byte[1 << 16];
		Runtime runtime = Runtime.getRuntime();
		System.out.println((runtime.maxMemory() < 256 << 20) + " " + (kept.length >> 20) + " " + (args.length > 0 ? runtime.availableProcessors() : 0));
	}
}`

func TestSandboxSeesItsMemoryLimit(t *testing.T) {
	c := newCaller(t)
	c.inside("cd /sys/fs/cgroup; cat memory.max || cat memory/memory.limit_in_bytes", "-m", "64M").prints("67108864\n")
	// A cgroup of the caller's would have these, and name the host's other cgroups.
	c.inside("find /sys/fs/cgroup -mindepth 2 -type d; cat /sys/fs/cgroup/cpuset/tasks", "-m", "64M").hasStdout("").fails("No such file")
}

func TestJavaSizesItselfToTheLimits(t *testing.T) {
	skipIfShort(t)
	needPrograms(t, "/usr/bin/javac")
	c := newCaller(t)
	c.write("Garbage.java", garbageMaker)
	c.outside("javac Garbage.java").exits(0)
	o, r := c.runForResult("exit", "-m", "256M", "--", "java", "Garbage")
	o.prints("true 20 0\n")
	c.newBox("-m", "256M", "-r", ".", "-C", c.dir).exec("java Garbage").prints("true 20 0\n")
	if r.Enforced.Limits != "sampling" {
		c.run("-m", "256M", "--cpus", "1", "--", "java", "Garbage", "cpus").prints("true 20 1\n")
		c.inside("java Garbage", onHost("-m", "256M")...).prints("true 20 0\n")
	}
}

func TestNodeSizesItselfToTheLimit(t *testing.T) {
	skipIfShort(t)
	needPrograms(t, "/usr/bin/node")
	const isSmall = "v8.getHeapStatistics().heap_size_limit < 2**29"
	c := newCaller(t)
	c.run("-m", "256M", "--", "node", "-p", isSmall).prints("true\n")
	c.inside("node -p '"+isSmall+"'", onHost("-m", "256M")...).prints("true\n")
	c.inside("echo $NODE_OPTIONS", onHost("-m", "256M", "-e", "NODE_OPTIONS=--no-warnings")...).prints("--no-warnings\n")
}
