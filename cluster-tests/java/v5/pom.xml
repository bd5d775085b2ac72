<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>geminga</groupId>
    <artifactId>cluster-tests</artifactId>
    <version>0</version>
  </parent>
  <artifactId>v5</artifactId>

  <properties>
    <pulsar.version>5.0.1</pulsar.version>
  </properties>

  <dependencies>
    <!-- For its checks and its runner, without the older client. -->
    <dependency>
      <groupId>geminga</groupId>
      <artifactId>clients</artifactId>
      <version>0</version>
      <exclusions>
        <exclusion>
          <groupId>org.apache.pulsar</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-client-v5</artifactId>
      <version>${pulsar.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-client-admin-original</artifactId>
      <version>${pulsar.version}</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
      </plugin>
    </plugins>
  </build>
</project>
