package main

func isRuntimeCall([]string) bool { return false }
func runtimeMain([]string) int    { return 1 }
