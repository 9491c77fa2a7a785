package membershiptest

var ConformanceScenarios = conformanceScenarios
