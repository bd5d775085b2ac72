<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>geminga</groupId>
    <artifactId>cluster-tests</artifactId>
    <version>0</version>
  </parent>
  <artifactId>clients</artifactId>

  <properties>
    <pulsar.version>4.2.4</pulsar.version>
    <class.archive>${project.build.directory}/classes.jsa</class.archive>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-client</artifactId>
      <version>${pulsar.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-client-admin</artifactId>
      <version>${pulsar.version}</version>
    </dependency>
    <dependency>
      <groupId>com.google.protobuf</groupId>
      <artifactId>protobuf-java</artifactId>
      <version>3.25.5</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.17</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <executions>
          <!-- Only for the warnings. The example is run from its source. -->
          <execution>
            <id>examples</id>
            <goals>
              <goal>compile</goal>
            </goals>
            <configuration>
              <compileSourceRoots>${examples.dir}</compileSourceRoots>
              <outputDirectory>${project.build.directory}/examples</outputDirectory>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
      </plugin>
      <!-- Makes the archive of classes that `clients.args` names. -->
      <plugin>
        <artifactId>maven-antrun-plugin</artifactId>
        <version>3.2.0</version>
        <executions>
          <execution>
            <id>class-archive</id>
            <phase>verify</phase>
            <goals>
              <goal>run</goal>
            </goals>
            <configuration>
              <target>
                <delete file="${class.archive}"/>
                <exec executable="${java.home}/bin/java" failonerror="true" timeout="300000"
                    output="${project.build.directory}/rehearsal.log">
                  <arg value="@${output.dir}/clients.args"/>
                  <arg value="-XX:SharedArchiveFile="/>
                  <arg value="-XX:ArchiveClassesAtExit=${class.archive}"/>
                  <arg value="geminga.Rehearsal"/>
                </exec>
              </target>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
