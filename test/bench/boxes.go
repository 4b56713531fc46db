package main

var boxWorkloads []workload
